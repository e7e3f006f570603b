"""Training and prediction on Dask workers. Each worker reads its own files.

A file whose ambiguous numbers or dates only the other files can settle gives up, and is run again once
their formats are known. So a cluster reads every cell as one process does.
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
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.extras import require
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl._utils.progress import announce
from bayesdsl.columns.cell_formats import (
    ObservedFormats,
)
from bayesdsl.errors import BayesDSLError, DataError, collected_warnings, warn
from bayesdsl.io.format_detection import OtherFilesNeededError
from bayesdsl.io.sources import Files, Shard, TableLike, as_files, open_table, table_names
from bayesdsl.io.table import Wanted
from bayesdsl.io.writing import refuse_overwriting
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.scoring import scoring_columns
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import summarise, total_of, training_columns
from bayesdsl.spec.definition import DataSettings, Spec
from bayesdsl.spec.parse import with_settings

# A Dask Client, a scheduler's address, or "local".
Cluster = Any

_FAN_IN = 8
_CONNECT_SECONDS = 10
_POLARS_THREADS = "POLARS_MAX_THREADS"
_KEPT_SUFFIXES = (".parquet", ".ndjson", ".arrow", ".xlsx")


class _Outcome(NamedTuple):
    """What a worker made of some files, with the warnings for the user, who cannot see a worker's."""

    warnings: list[str]
    # The counts, if the task was to train.
    summary: Summary | None = None
    # How the file is written, if the task found that out.
    formats: ObservedFormats | None = None
    # Whether the task gave up because it needs the formats of the other files.
    gave_up: bool = False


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

        def count(_: int, shard: Shard) -> Any:
            return client.submit(_count_shard, shared, trained, shard, pure=False)

        level = _run_on_each(client, count, shards, settings, training_columns(spec), "Counting")
        while len(level) > 1:
            groups = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
            level = [client.submit(_merge, shared, group, pure=False) for group in groups]
        total = level[0].result()
    for warning in total.warnings:
        warn(warning)
    return cast("Summary", total.summary)


def _run_on_each(
    client: Any,
    submit: Callable[[int, Shard], Any],
    files: Sequence[Files],
    settings: DataSettings,
    wanted: Wanted,
    doing: str,
) -> list[Any]:
    """Return a finished task for each file. `submit(index, shard)` starts one, whose result is an _Outcome.

    If any task gives up, the files whose formats are not yet known are surveyed, as they are read under
    `settings` and `wanted`. Each task that gave up then runs again with the formats of all the other files.
    """

    def finish(tasks: dict[int, Any], doing: str) -> dict[int, Any]:
        _wait(client, list(tasks.values()), [files[index] for index in tasks], doing)
        return tasks

    unknown: ObservedFormats | None = None if len(files) > 1 else frozenset()
    tasks = finish({index: submit(index, Shard(file, unknown)) for index, file in enumerate(files)}, doing)
    reports = client.gather(client.map(attrgetter("gave_up", "formats"), list(tasks.values()), pure=False))
    if unsettled := [index for index, (gave_up, _) in enumerate(reports) if gave_up]:
        formats = {index: found for index, (_, found) in enumerate(reports) if found is not None}
        surveys = {
            index: client.submit(_survey_shard, settings, wanted, file, pure=False)
            for index, file in enumerate(files)
            if index not in formats
        }
        formats |= client.gather(finish(surveys, "Surveying"))
        files_with = Counter(observed for found in formats.values() for observed in found)
        others = {index: frozenset(files_with - Counter(formats[index])) for index in unsettled}
        tasks |= finish({index: submit(index, Shard(files[index], others[index])) for index in others}, doing)
    return list(tasks.values())


def write_each(
    cluster: Cluster, fitted: Fitted, write: Callable[[Files, Path], None], data: TableLike, folder: PathLike
) -> None:
    """Run `write(input, output)` for each file, with the output in `folder` under the input's name.

    `write` scores the input with `fitted`, and leaves no output if it fails.
    """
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
        shared, paths = client.submit(_same, write, pure=False), list(outputs)

        def score(index: int, shard: Shard) -> Any:
            return client.submit(_write_shard, shared, shard, paths[index], pure=False)

        settings, wanted = fitted.spec.data.portable(), scoring_columns(fitted)
        tasks = _run_on_each(client, score, shards, settings, wanted, "Scoring")
        for outcome in client.gather(tasks):
            for warning in outcome.warnings:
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


def _attempt(work: Callable[[], Summary | None], shard: Shard) -> _Outcome:
    """Run `work` on one file, or give up if it needs the formats of the others and has not been told them."""
    try:
        with _naming(shard), collected_warnings() as messages:
            summary = work()
    except OtherFilesNeededError as error:
        return _Outcome([], formats=error.observed, gave_up=True)
    return _Outcome(messages, summary, None if summary is None else summary.formats)


def _survey_shard(settings: DataSettings, wanted: Wanted, shard: Files) -> ObservedFormats:
    # The task that scores or counts the file gives its warnings.
    with _naming(shard), collected_warnings():
        return open_table(shard, settings).survey_formats(wanted)


def _count_shard(spec: Spec, trained: ObservedFormats, shard: Shard) -> _Outcome:
    return _attempt(lambda: summarise(spec, replace(open_table(shard, spec.data), trained=trained)), shard)


def _merge(spec: Spec, parts: Sequence[_Outcome]) -> _Outcome:
    with collected_warnings() as messages:
        total = total_of(spec, [cast("Summary", part.summary) for part in parts])
    return _Outcome([warning for part in parts for warning in part.warnings] + messages, total)


def _write_shard(write: Callable[[Files, Path], None], shard: Shard, output: Path) -> _Outcome:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot make the folder {output.parent}: {error.strerror}") from None
    return _attempt(partial(write, shard, output), shard)
