"""Training and prediction on Dask workers. Each worker reads its own files.

Each is first read alone. One that leaves its decimal mark or date order unclear is read again,
once it is known what all the others show.
"""

from __future__ import annotations

import glob
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.extras import require
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl._utils.progress import announce
from bayesdsl.columns.cell_formats import ASSUMED_POINT, FormatField, ObservedFormat, find_formats
from bayesdsl.errors import BayesDSLError, DataError, collected_warnings, quoted, warn
from bayesdsl.io.sources import Files, Table, TableLike, as_files, open_table, table_names
from bayesdsl.io.table import Provenance
from bayesdsl.io.writing import refuse_overwriting
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import reader_for, summarise, total_of, training_columns
from bayesdsl.spec.definition import DataSettings, Spec
from bayesdsl.spec.parse import with_settings

ObservedFormats = frozenset[ObservedFormat]


class Shown(NamedTuple):
    """How a file is written, and whether it could be counted on that knowledge alone."""

    formats: ObservedFormats
    counted: bool


def read_alone(spec: Spec, table: Table) -> tuple[Summary | None, Shown]:
    """A file's Summary, unless it has cells that were refused, which the other files may yet settle."""
    try:
        summary = summarise(spec, table)
    except DataError:
        table_formats, wanted = reader_for(spec, table).table_formats, training_columns(spec)
        surveys = [
            table_formats.survey(Provenance(table.parts, at, wanted)) for at in range(len(table.parts))
        ]
        return None, Shown(frozenset().union(*surveys), counted=False)
    return summary, Shown(summary.formats, counted=True)


def unsettled(files: Sequence[Shown], trained: ObservedFormats) -> Iterator[tuple[int, ObservedFormats]]:
    """The position of each file that must be read again, and the formats of all the others."""
    files_with = Counter(observed for file in files for observed in file.formats)
    for at, file in enumerate(files):
        assumed = _assumed_points(file.formats)
        if file.counted and not assumed:
            continue
        others = frozenset(
            observed for observed, count in files_with.items() if count > 1 or observed not in file.formats
        )
        if not file.counted or any(
            _has_commas(others, name) or _has_commas(trained, name) for name in assumed
        ):
            yield at, others


def read_among(spec: Spec, table: Table, others: ObservedFormats, trained: ObservedFormats) -> Summary:
    """A file's Summary, with what it leaves unclear settled by the other files or else by training."""
    summary = summarise(spec, replace(table, trained=frozenset(_nearest(spec, others, trained))))
    for column in _assumed_points(summary.formats):
        if _has_commas(others, column):
            raise DataError(
                f"column {quoted(column)} has values which could have a decimal mark or a thousands "
                "separator, and the other files use both marks; "
                "pass --decimal , or --decimal . (data.decimal in a spec)"
            )
    return summary


def _nearest(spec: Spec, others: ObservedFormats, trained: ObservedFormats) -> Iterator[ObservedFormat]:
    """For each column, the way that the other files agree on, or else training's, or else all of them."""
    for column in training_columns(spec).names:
        for format_field in (FormatField.DECIMAL, FormatField.DATE_ORDER):
            beside, earlier = (
                find_formats(others, column, format_field),
                find_formats(trained, column, format_field),
            )
            agreed = next((ways for ways in (beside, earlier) if len(ways) == 1), beside | earlier)
            yield from (ObservedFormat(column, format_field, way) for way in agreed)


def _assumed_points(formats: ObservedFormats) -> list[str]:
    return sorted(observed.column for observed in formats if observed.way == ASSUMED_POINT)


def _has_commas(formats: ObservedFormats, column: str) -> bool:
    return "," in find_formats(formats, column, FormatField.DECIMAL)


# A Dask Client, a scheduler's address, or "local".
Cluster = Any

_FAN_IN = 8
_CONNECT_SECONDS = 10
_POLARS_THREADS = "POLARS_MAX_THREADS"
_KEPT_SUFFIXES = (".parquet", ".ndjson", ".arrow", ".xlsx")


class _Counted(NamedTuple):
    """What a worker made of some files, with the warnings for the user, who cannot see a worker's."""

    # None for a file that waits for the others to settle how it is read.
    summary: Summary | None
    warnings: list[str]
    shown: Shown | None = None


def summarise_on(
    cluster: Cluster,
    spec: Spec,
    data: TableLike,
    settings: DataSettings,
    trained: ObservedFormats = frozenset(),
) -> Summary:
    """Summarise each file on a worker and merge in a tree; without a cluster, summarise here.

    A task changes nothing, and its result enters the tree once. So Dask can run it
    again after losing a worker, and no shard is lost or counted twice.
    """
    refuse_broken_fork()
    if cluster is None:
        return summarise(spec, replace(open_table(data, settings), trained=trained))
    with _client(cluster) as client:
        shards = _shards(client, data, settings)
        shared = client.submit(_same, spec.model_copy(update={"data": settings}), pure=False)
        level = _count_each(client, shared, shards, trained)
        while len(level) > 1:
            groups = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
            level = [client.submit(_merge, shared, group, pure=False) for group in groups]
        total = level[0].result()
    for warning in total.warnings:
        warn(warning)
    return cast("Summary", total.summary)


def _count_each(client: Any, spec: Any, shards: Sequence[Files], trained: ObservedFormats) -> list[Any]:
    """A finished task for each file."""
    tasks = [client.submit(_count_alone, spec, shard, pure=False) for shard in shards]
    _wait(client, tasks, shards, "Counting")
    shown = client.gather(client.map(attrgetter("shown"), tasks, pure=False))
    again = {
        at: client.submit(_count_among, spec, shards[at], others, trained, pure=False)
        for at, others in unsettled(shown, trained)
    }
    _wait(client, list(again.values()), [shards[at] for at in again], "Recounting")
    return [again.get(at, task) for at, task in enumerate(tasks)]


def write_each(
    cluster: Cluster, write: Callable[[Files, Path], None], data: TableLike, folder: PathLike
) -> None:
    """Run `write(input, output)` for each file, with the output in `folder` under the input's name."""
    with _client(cluster) as client:
        shards = _shards(client, data, DataSettings())
        sources = [shard.paths[0] for shard in shards]
        inputs = {Path(source).resolve(): source for source in sources}
        outputs: dict[Path, Files] = {}
        for shard, name in zip(shards, _output_names(sources), strict=True):
            output = Path(folder).expanduser().absolute() / name
            if (other := outputs.setdefault(output, shard)) is not shard:
                raise DataError(
                    f"{other.paths[0]} and {shard.paths[0]} would both be written to {output}; rename one"
                )
            refuse_overwriting(output, [inputs.get(output.resolve(), shard.paths[0])])
        shared = client.submit(_same, write, pure=False)
        tasks = [
            client.submit(_write_shard, shared, shard, output, pure=False)
            for output, shard in outputs.items()
        ]
        _wait(client, tasks, shards, "Scoring")
        for messages in client.gather(tasks):
            for warning in messages:
                warn(warning)


def _output_names(sources: Sequence[str]) -> list[Path]:
    """Each file's own name or, if any two are alike, its path from the folder that holds them all."""
    paths = [Path(os.path.normpath(source.removesuffix(".gz"))) for source in sources]
    paths = [path if path.suffix in _KEPT_SUFFIXES else path.with_suffix(".csv") for path in paths]
    if len({path.name for path in paths}) == len(paths):
        return [Path(path.name) for path in paths]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root) for path in paths]


def _distributed() -> ModuleType:
    return require("distributed", extra="cluster", purpose="Running on a cluster")


@contextmanager
def _one_polars_thread_in_new_processes() -> Iterator[None]:
    """Keep each local worker, of which every core has one, from starting a thread for every core.

    Polars reads the variable when it is imported. That is past in this process, and in a worker it
    comes before Dask applies its own `env`.
    """
    before = os.environ.get(_POLARS_THREADS)
    os.environ[_POLARS_THREADS] = "1"
    try:
        yield
    finally:
        os.environ.pop(_POLARS_THREADS, None)
        if before is not None:
            os.environ[_POLARS_THREADS] = before


@contextmanager
def _client(cluster: Cluster) -> Iterator[Any]:
    distributed = _distributed()
    with ExitStack() as stack:
        if cluster == "local":
            stack.enter_context(_one_polars_thread_in_new_processes())
            local = distributed.LocalCluster(
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            cluster = stack.enter_context(local)
        if not isinstance(cluster, distributed.Client):
            try:
                cluster = stack.enter_context(
                    distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
                )
            except (OSError, ValueError, TypeError) as error:
                raise BayesDSLError(
                    f"cannot reach a Dask scheduler at {cluster} ({error}); give tcp://HOST:PORT, or local"
                ) from None
        try:
            yield cluster
        except CancelledError:
            raise BayesDSLError(
                "Dask cancelled the work, as it does when the cluster restarts or its scheduler is lost; "
                "check the cluster and run this again"
            ) from None
        except distributed.KilledWorker:
            raise BayesDSLError(
                "every worker that tried one of the tasks died; give them more memory"
            ) from None


def _shards(client: Any, data: TableLike, settings: DataSettings) -> list[Files]:
    files = as_files(data)
    if files is None or "-" in files.paths:
        raise DataError("a cluster reads files: pass paths or a glob that every worker can see")
    paths = [os.path.expanduser(path) for path in files.paths]  # noqa: PTH111
    settings = with_settings(settings, files.settings)
    names = client.submit(_files_under, Path.cwd(), paths, settings, pure=False).result()
    return [Files(name, **files.settings) for name in names]


def _files_under(folder: Path, paths: Sequence[str], settings: DataSettings) -> list[str]:
    """The files that a worker finds. The caller's working folder is a name, even with [ or * in it."""
    escaped = Path(glob.escape(str(folder)))
    patterns = []
    for path in paths:
        if "://" in path:
            patterns.append(path)
        else:
            patterns.append(str(folder / path if os.path.exists(folder / path) else escaped / path))  # noqa: PTH110
    try:
        return table_names(patterns, settings)
    except DataError as error:
        raise DataError(str(error).replace(str(escaped), str(folder))) from None


def _wait(client: Any, tasks: Sequence[Any], shards: Sequence[Files], doing: str) -> None:
    distributed = _distributed()
    names: Mapping[str, str] = {task.key: shard.paths[0] for task, shard in zip(tasks, shards, strict=True)}
    for done, task in enumerate(distributed.as_completed(tasks, loop=client.loop), 1):
        if task.status == "cancelled":
            # Without a scheduler, there is nobody to ask and nothing left to stop.
            if client.status == "running":
                client.cancel(tasks)
            raise CancelledError
        if task.status == "error":
            error = task.exception()
            client.cancel(tasks)
            if isinstance(error, distributed.KilledWorker):
                raise DataError(
                    f"{names[task.key]}: every worker that read this file died; give them more memory"
                )
            raise error from None
        announce(f"{doing} {done:,} of {len(tasks):,} files", done / len(tasks))


def _same(value: Any) -> Any:
    # As a task's result, the value is sent once and can be made again if its worker dies.
    return value


@contextmanager
def _naming(shard: Files) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error if shard.paths[0] in str(error) else DataError(f"{shard.paths[0]}: {error}") from None


def _count_alone(spec: Spec, shard: Files) -> _Counted:
    with _naming(shard), collected_warnings() as messages:
        summary, shown = read_alone(spec, open_table(shard, spec.data))
    return _Counted(summary, messages, shown)


def _count_among(spec: Spec, shard: Files, others: ObservedFormats, trained: ObservedFormats) -> _Counted:
    with _naming(shard), collected_warnings() as messages:
        return _Counted(read_among(spec, open_table(shard, spec.data), others, trained), messages)


def _merge(spec: Spec, parts: Sequence[_Counted]) -> _Counted:
    with collected_warnings() as messages:
        total = total_of(spec, [cast("Summary", part.summary) for part in parts])
    return _Counted(total, [warning for part in parts for warning in part.warnings] + messages)


def _write_shard(write: Callable[[Files, Path], None], shard: Files, output: Path) -> list[str]:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot make the folder {output.parent}: {error.strerror}") from None
    with _naming(shard), collected_warnings() as messages:
        write(shard, output)
    return messages
