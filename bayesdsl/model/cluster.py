"""Training and prediction on Dask workers. Each worker reads its own files, and a shard is one file.

A task whose file has ambiguous numbers or dates that only the other files can settle gives up, and is run
again once their formats are known. So a cluster reads every cell as one process does.

Each task reads the related tables whole. One whose keys match nothing there gives up too, and is run again
once it is known whether the keys of any other file do.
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
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.extras import import_extra
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl._utils.progress import report_progress
from bayesdsl.columns.cell_formats import ObservedFormats
from bayesdsl.errors import BayesDSLError, DataError, collect_warnings, warn
from bayesdsl.io.format_detection import OtherFilesNeededError
from bayesdsl.io.related.join import OtherShardsNeededError
from bayesdsl.io.sources import Files, Shard, TableLike, as_files, find_part_paths, open_table, split_related
from bayesdsl.io.table import ColumnRequest, KeyMatches
from bayesdsl.io.writing import refuse_overwriting
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import select_scoring_columns
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import merge_within_limits, select_training_columns, summarise
from bayesdsl.spec.definition import DataSettings, Spec
from bayesdsl.spec.parse import override_settings

# A Dask Client, a scheduler's address, or "local".
Cluster = Any

# How many summaries one task merges.
_FAN_IN = 8
_CONNECT_SECONDS = 10
_POLARS_THREADS = "POLARS_MAX_THREADS"
# An output file keeps its input's format if that is one of these, and is otherwise CSV.
_KEPT_SUFFIXES = (".parquet", ".ndjson", ".arrow", ".xlsx")


class _TaskResult(NamedTuple):
    """What a worker made of some files, with the warnings for the user, who cannot see a worker's."""

    warnings: list[str]
    # The counts, if the task was to train.
    summary: Summary | None = None
    # How the file is written, if the task found that out.
    formats: ObservedFormats | None = None
    # Whether the task gave up because it needs the formats of the other files.
    needs_formats: bool = False
    # The related table at which it gave up, because none of the file's keys is there.
    unmatched: str | None = None
    # The related tables in which some of the file's keys are known to be.
    matched: frozenset[str] = frozenset()


def summarise_on(
    cluster: Cluster,
    spec: Spec,
    data: TableLike,
    settings: DataSettings,
    trained_formats: ObservedFormats = frozenset(),
) -> Summary:
    """Summarise each file on a worker and merge the results in a tree, or do it all here without a cluster.

    `trained_formats` are the number and date formats of a model that is being updated.

    A task changes nothing, and its result enters the tree once. So Dask can run it again after losing a
    worker, and no shard is lost or counted twice.
    """
    refuse_broken_fork()
    if cluster is None:
        return summarise(spec, replace(open_table(data, settings), trained=trained_formats))
    with _connect(cluster) as client:
        shards = _list_shards(client, data, settings)
        shared_spec = client.submit(_broadcast, spec.model_copy(update={"data": settings}), pure=False)

        def submit_count(_: int, shard: Shard) -> Any:
            return client.submit(_count_shard, shared_spec, trained_formats, shard, pure=False)

        tasks = _run_on_each(
            client, submit_count, shards, settings, select_training_columns(spec), "Counting"
        )
        while len(tasks) > 1:
            groups = [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)]
            tasks = [client.submit(_merge_results, shared_spec, group, pure=False) for group in groups]
        total = tasks[0].result()
    for warning in total.warnings:
        warn(warning)
    return cast("Summary", total.summary)


def write_on_cluster(
    cluster: Cluster,
    fitted: FittedModel,
    write: Callable[[Shard, Path], None],
    data: TableLike,
    folder: PathLike,
) -> None:
    """Run `write(input, output)` for each file, with the output in `folder` under the input's name.

    `write` scores the input with `fitted`, and leaves no output if it fails.
    """
    with _connect(cluster) as client:
        shards = _list_shards(client, data, DataSettings())
        sources = [shard.path for shard in shards]
        related = [path for files in shards[0].related.values() for path in files.paths]
        inputs = {Path(source).resolve(): source for source in (*sources, *related)}
        outputs: dict[Path, Shard] = {}
        for shard, name in zip(shards, _name_outputs(sources), strict=True):
            output = Path(folder).expanduser().absolute() / name
            if (other := outputs.setdefault(output, shard)) is not shard:
                raise DataError(
                    f"{other.path} and {shard.path} would both be written to {output}; rename one"
                )
            refuse_overwriting(output, [inputs.get(output.resolve(), shard.path)])
        shared_write, paths = client.submit(_broadcast, write, pure=False), list(outputs)

        def submit_write(index: int, shard: Shard) -> Any:
            return client.submit(_write_shard, shared_write, shard, paths[index], pure=False)

        settings, wanted = fitted.spec.data.for_new_files(), select_scoring_columns(fitted)
        tasks = _run_on_each(client, submit_write, shards, settings, wanted, "Scoring")
        for outcome in client.gather(tasks):
            for warning in outcome.warnings:
                warn(warning)


def _run_on_each(
    client: Any,
    submit: Callable[[int, Shard], Any],
    shards: Sequence[Shard],
    settings: DataSettings,
    wanted: ColumnRequest,
    doing: str,
) -> list[Any]:
    """Run a task on each file, and return the finished tasks in the order of the files.

    `submit(index, shard)` starts one, whose result is a `_TaskResult`. A task that gives up runs again when
    more is known of the other files. For their formats they are surveyed, as they are read under `settings`
    and `wanted`. If no file's keys match a related table, the task finishes as it would on its own, with an
    error or a warning.
    """

    def wait_for(tasks: dict[int, Any], doing: str) -> dict[int, Any]:
        _wait_for_tasks(client, list(tasks.values()), [shards[index] for index in tasks], doing)
        return tasks

    # None says that the other files' formats are not known yet. A lone file has no others to wait for.
    has_others = len(shards) > 1
    others: dict[int, ObservedFormats | None] = dict.fromkeys(
        range(len(shards)), None if has_others else frozenset()
    )
    tasks, reports, matched = dict[int, Any](), dict[int, _TaskResult](), set[str]()
    pending, defers = list(others), has_others
    while pending:
        started = {
            index: submit(
                index,
                replace(
                    shards[index], other_files=others[index], key_matches=KeyMatches(set(matched), defers)
                ),
            )
            for index in pending
        }
        tasks |= wait_for(started, doing)
        reports |= client.gather(
            {index: client.submit(_drop_summary, tasks[index], pure=False) for index in started}
        )
        matched.update(*(report.matched for report in reports.values()))
        if pending := [index for index, report in reports.items() if report.needs_formats]:
            formats = {
                index: report.formats for index, report in reports.items() if report.formats is not None
            }
            surveys = {
                index: client.submit(_survey_shard, settings, wanted, shard, pure=False)
                for index, shard in enumerate(shards)
                if index not in formats
            }
            formats |= client.gather(wait_for(surveys, "Surveying"))
            files_with = Counter(observed for found in formats.values() for observed in found)
            # A format is in the other files if any file has it after this file's own are taken away.
            others = {index: frozenset(files_with - Counter(formats[index])) for index in others}
        elif not (pending := [index for index, report in reports.items() if report.unmatched in matched]):
            pending, defers = [index for index, report in reports.items() if report.unmatched], False
    return list(tasks.values())


def _name_outputs(sources: Sequence[str]) -> list[Path]:
    """Name each output after its input, keeping the subfolders too if any two names are alike."""
    paths = [Path(os.path.normpath(source.removesuffix(".gz"))) for source in sources]
    paths = [path if path.suffix in _KEPT_SUFFIXES else path.with_suffix(".csv") for path in paths]
    if len({path.name for path in paths}) == len(paths):
        return [Path(path.name) for path in paths]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root) for path in paths]


def _import_distributed() -> ModuleType:
    return import_extra("distributed", extra="cluster", purpose="Running on a cluster")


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
def _connect(cluster: Cluster) -> Iterator[Any]:
    """Provide a Dask Client for the block, and turn Dask's failures into errors that say what to do.

    A client or a local cluster that is started here is closed afterwards. The caller's own is left open.
    """
    distributed = _import_distributed()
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


def _list_shards(client: Any, data: TableLike, settings: DataSettings) -> list[Shard]:
    """Return a shard for each file of the main table."""
    main, tables = split_related(data)
    files = _find_files(client, main, settings)
    shared = override_settings(settings, files.settings).for_related_tables()
    related = {name: _find_files(client, table, shared) for name, table in tables.items()}
    return [Shard(Files(name, **files.settings), related) for name in files.paths]


def _find_files(client: Any, data: TableLike, settings: DataSettings) -> Files:
    """Return the files of a table by their absolute paths, with globs and folders expanded by a worker."""
    files = as_files(data)
    if files is None or "-" in files.paths:
        raise DataError("a cluster reads files: pass paths or a glob that every worker can see")
    paths = [os.path.expanduser(path) for path in files.paths]  # noqa: PTH111
    settings = override_settings(settings, files.settings)
    names = client.submit(_expand_paths, Path.cwd(), paths, settings, pure=False).result()
    return Files(*names, **files.settings)


def _expand_paths(folder: Path, paths: Sequence[str], settings: DataSettings) -> list[str]:
    """Return the files that paths or globs name on a worker, relative to the caller's working `folder`.

    The folder is taken literally, even if its name has [ or * in it.
    """
    escaped = Path(glob.escape(str(folder)))
    patterns = []
    for path in paths:
        if "://" in path:
            patterns.append(path)
        else:
            patterns.append(str(folder / path if os.path.exists(folder / path) else escaped / path))  # noqa: PTH110
    try:
        return find_part_paths(patterns, settings)
    except DataError as error:
        raise DataError(str(error).replace(str(escaped), str(folder))) from None


def _wait_for_tasks(client: Any, tasks: Sequence[Any], shards: Sequence[Shard], doing: str) -> None:
    """Wait for the task of each shard, showing progress. If one fails, cancel the rest and raise an error."""
    distributed = _import_distributed()
    names: Mapping[str, str] = {task.key: shard.path for task, shard in zip(tasks, shards, strict=True)}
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
        report_progress(f"{doing} {done:,} of {len(tasks):,} files", done / len(tasks))


def _broadcast(value: Any) -> Any:
    """Return the value. As a task's result it is sent once, and can be made again if its worker dies."""
    return value


@contextmanager
def _naming_file_in_errors(shard: Shard) -> Iterator[None]:
    """Put the file's path in front of any DataError of the block that does not already name it."""
    try:
        yield
    except DataError as error:
        raise error if shard.path in str(error) else DataError(f"{shard.path}: {error}") from None


def _attempt(work: Callable[[], Summary | None], shard: Shard) -> _TaskResult:
    """Run `work` on one file, or give up if it needs to know something of the others."""
    try:
        with _naming_file_in_errors(shard), collect_warnings() as messages:
            summary = work()
        result = _TaskResult(messages, summary, None if summary is None else summary.formats)
    except OtherFilesNeededError as error:
        result = _TaskResult([], formats=error.observed, needs_formats=True)
    except OtherShardsNeededError as error:
        result = _TaskResult([], unmatched=error.table)
    return result._replace(matched=frozenset(shard.key_matches.tables))


def _drop_summary(result: _TaskResult) -> _TaskResult:
    """Return a result without its counts, which stay with the workers."""
    return result._replace(summary=None)


def _survey_shard(settings: DataSettings, wanted: ColumnRequest, shard: Shard) -> ObservedFormats:
    """Return how one file writes its numbers and dates."""
    # The task that scores or counts the file gives its warnings.
    with _naming_file_in_errors(shard), collect_warnings():
        return open_table(shard, settings).survey_formats(wanted)


def _count_shard(spec: Spec, trained_formats: ObservedFormats, shard: Shard) -> _TaskResult:
    """Summarise one file on a worker."""
    return _attempt(
        lambda: summarise(spec, replace(open_table(shard, spec.data), trained=trained_formats)), shard
    )


def _merge_results(spec: Spec, parts: Sequence[_TaskResult]) -> _TaskResult:
    """Merge the summaries and the warnings of several tasks on a worker."""
    with collect_warnings() as messages:
        total = merge_within_limits(spec, [cast("Summary", part.summary) for part in parts])
    return _TaskResult([warning for part in parts for warning in part.warnings] + messages, total)


def _write_shard(write: Callable[[Shard, Path], None], shard: Shard, output: Path) -> _TaskResult:
    """Score one file on a worker and write the result, making the output's folder if need be."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot make the folder {output.parent}: {error.strerror}") from None
    return _attempt(partial(write, shard, output), shard)
