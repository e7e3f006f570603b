"""Training and prediction on Dask workers. Each worker reads its own files."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from bayesdsl.atomic import PathLike
from bayesdsl.engine.training import summarise, total_of
from bayesdsl.errors import BayesDSLError, BayesDSLWarning, DataError, warn
from bayesdsl.extras import require
from bayesdsl.inputs.notation import Habit
from bayesdsl.progress import announce
from bayesdsl.spec.model import Spec
from bayesdsl.spec.settings import DataSettings
from bayesdsl.stats.summary import Summary
from bayesdsl.tables.sources import Files, TableLike, as_files, expanded, open_table
from bayesdsl.tables.writing import refuse_overwriting

# A Dask Client, a scheduler's address, or "local".
Cluster = Any

_FAN_IN = 8
_CONNECT_SECONDS = 10


def summarise_on(
    cluster: Cluster,
    spec: Spec,
    data: TableLike,
    settings: DataSettings,
    trained: frozenset[Habit] = frozenset(),
) -> Summary:
    """Summarise each file on a worker and merge in a tree; without a cluster, summarise here.

    A task depends on its file alone, and its result enters the tree once. So Dask can run it
    again after losing a worker, and no shard is lost or counted twice.
    """
    if cluster is None:
        return summarise(spec, replace(open_table(data, settings), trained=trained))
    with _client(cluster) as client:
        shards = _shards(client, data)
        shared = client.submit(_same, spec.model_copy(update={"data": settings}), pure=False)
        level = leaves = [
            client.submit(_summarise_shard, shared, shard, trained, pure=False) for shard in shards
        ]
        while len(level) > 1:
            groups = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
            level = [client.submit(_merge, shared, group, pure=False) for group in groups]
        _wait(client, leaves, shards, "Counting")
        summary, messages = level[0].result()
    for warning in messages:
        warn(warning)
    return cast("Summary", summary)


def write_each(
    cluster: Cluster, write: Callable[[Files, Path], None], data: TableLike, folder: PathLike
) -> None:
    """Run `write(input, output)` for each file, with the output in `folder` under the input's name."""
    with _client(cluster) as client:
        shards = _shards(client, data)
        outputs: dict[Path, Files] = {}
        for shard in shards:
            source = Path(shard.paths[0].removesuffix(".gz"))
            suffix = source.suffix if source.suffix in (".parquet", ".ndjson", ".arrow", ".xlsx") else ".csv"
            output = Path(folder).expanduser().absolute() / (source.stem + suffix)
            if (other := outputs.setdefault(output, shard)) is not shard:
                raise DataError(
                    f"{other.paths[0]} and {shard.paths[0]} would both be written to {output}; rename one"
                )
            refuse_overwriting(output, shard.paths)
        shared = client.submit(_same, write, pure=False)
        tasks = [
            client.submit(_write_shard, shared, shard, output, pure=False)
            for output, shard in outputs.items()
        ]
        _wait(client, tasks, shards, "Scoring")
        for _, messages in client.gather(tasks):
            for warning in messages:
                warn(warning)


def _distributed() -> ModuleType:
    return require("distributed", extra="cluster", purpose="Running on a cluster")


@contextmanager
def _client(cluster: Cluster) -> Iterator[Any]:
    distributed = _distributed()
    with ExitStack() as stack:
        if cluster == "local":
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
        yield cluster


def _shards(client: Any, data: TableLike) -> list[Files]:
    files = as_files(data)
    if files is None or "-" in files.paths:
        raise DataError("a cluster reads files: pass paths or a glob that every worker can see")
    patterns = [path if "://" in path else str(Path(path).expanduser().absolute()) for path in files.paths]
    return [Files(name, **files.settings) for name in client.submit(expanded, patterns, pure=False).result()]


def _wait(client: Any, tasks: Sequence[Any], shards: Sequence[Files], doing: str) -> None:
    distributed = _distributed()
    names: Mapping[str, str] = {task.key: shard.paths[0] for task, shard in zip(tasks, shards, strict=True)}
    for done, task in enumerate(distributed.as_completed(tasks, loop=client.loop), 1):
        announce(f"{doing} {done:,} of {len(tasks):,} files", done / len(tasks))
        if task.status == "error":
            error = task.exception()
            client.cancel(tasks)
            if isinstance(error, distributed.KilledWorker):
                raise DataError(
                    f"{names[task.key]}: every worker that read this file died; give them more memory"
                )
            raise error from None


def _same(value: Any) -> Any:
    # As a task's result, the value is sent once and can be made again if its worker dies.
    return value


def _guarded(work: Callable[..., Any], *arguments: Any) -> tuple[Any, list[str]]:
    """The result of the work, and the warnings for the user, who cannot see a worker's."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BayesDSLWarning)
        return work(*arguments), [str(w.message) for w in caught if w.category is BayesDSLWarning]


@contextmanager
def _naming(shard: Files) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error if shard.paths[0] in str(error) else DataError(f"{shard.paths[0]}: {error}") from None


def _summarise_shard(spec: Spec, shard: Files, trained: frozenset[Habit]) -> tuple[Summary, list[str]]:
    with _naming(shard):
        return _guarded(summarise, spec, replace(open_table(shard, spec.data), trained=trained))


def _merge(spec: Spec, parts: Sequence[tuple[Summary, list[str]]]) -> tuple[Summary, list[str]]:
    total, messages = _guarded(total_of, spec, [summary for summary, _ in parts])
    return total, [warning for _, found in parts for warning in found] + messages


def _write_shard(write: Callable[[Files, Path], None], shard: Files, output: Path) -> tuple[None, list[str]]:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot make the folder {output.parent}: {error.strerror}") from None
    with _naming(shard):
        return _guarded(write, shard, output)
