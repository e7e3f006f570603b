"""Reading a table that comes in pieces: an Arrow dataset, a list of frames, or an iterator of frames.

Many operations read a table more than once, and an iterator can be read only once. So an iterator is read to
its end when the table is opened, into a temporary file. Whatever it raises then reaches the caller before any
row has been counted or written.
"""

from __future__ import annotations

import io
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, islice
from typing import Any, cast

import polars as pl

from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError
from bayesdsl.io.frames import EagerPart, LazyPart, choose_stream_rows, is_frame, locate_columns, open_frame
from bayesdsl.io.objects import CONVERSION_ERRORS, ConvertedColumn
from bayesdsl.io.table import Batch, ColumnRequest, Part

# The records of an iterator are gathered into frames of this many.
_RECORDS_PER_FRAME = 1 << 13

# The iterators that were left partly read and cannot be closed. What remains of one is not the whole table.
_interrupted: list[object] = []


def open_in_memory(data: Any, locale: Locale) -> Part:
    """Wrap any table that is not given by its paths as a part."""
    data = spool_if_iterator(data)
    if isinstance(data, Spool):
        return ChainedPart(partial(data.iter_parts, locale))
    if _is_arrow(data, "pyarrow.dataset", "Dataset"):
        return DatasetPart(data, locale)
    if isinstance(data, list | tuple) and data and all(map(is_frame, data)):
        parts = [open_in_memory(frame, locale) for frame in data]
        # A frame without rows need not have the columns.
        filled = [part for part in parts if not isinstance(part, EagerPart) or part.height]
        return ChainedPart(lambda: filled or parts[:1])
    return open_frame(data, locale)


def spool_if_iterator(data: Any) -> Any:
    """Return a Spool of a table that can perhaps be read only once, and any other table as it is."""
    if _is_arrow(data, "pyarrow.dataset", "Scanner"):
        # Its columns are already chosen, and nothing tells whether it scans files or a stream.
        return Spool(_iter_scanned(data))
    if _is_arrow(data, "pyarrow", "RecordBatchReader"):
        return Spool(data)
    return Spool(data) if isinstance(data, Iterator) and not isinstance(data, io.IOBase) else data


@dataclass(frozen=True)
class ChainedPart:
    """Frames that are read one after another as one table. Each has its own column order and types."""

    list_parts: Callable[[], Iterable[Part]]
    name: str = ""

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        start = 0
        for number, part in enumerate(self.list_parts()):
            try:
                for batch, _ in part.batches(wanted):
                    yield replace(batch, rows=range(start, start + len(batch))), None
                    start += len(batch)
            except DataError as error:
                if number:
                    error.args = (f"in frame {number} (counting from 0), {error}",)
                raise


@dataclass(frozen=True)
class DatasetPart:
    """A `pyarrow.dataset.Dataset`, of which each pass scans only the requested columns."""

    dataset: Any
    locale: Locale
    name: str = ""

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        with _translate_arrow_errors():
            empty, start = self.dataset.schema.empty_table(), 0
            header = empty.column_names

            def get_dtype(index: int) -> pl.DataType:
                return pl.DataFrame(empty.select([index])).dtypes[0]

            paths = locate_columns(wanted, header, get_dtype, "the table")
            indices = sorted({path.column for path in paths.values()})
            batch_rows = choose_stream_rows(map(get_dtype, indices))
            for rows in _gather_batches(
                self._scan([header[index] for index in indices], batch_rows), batch_rows
            ):
                frame = pl.DataFrame(rows)
                columns = {name: path.extract(frame[header[path.column]]) for name, path in paths.items()}
                yield Batch(columns, range(start, start + rows.num_rows), locale=self.locale), None
                start += rows.num_rows

    def _scan(self, columns: Sequence[str], batch_rows: int) -> Any:
        """Return a reader of the columns. By default, Arrow would read many files and row groups ahead."""
        arrow, options = sys.modules["pyarrow.dataset"], {}
        if isinstance(file_format := getattr(self.dataset, "format", None), arrow.ParquetFileFormat):
            # The dataset's own options may hold the keys that decrypt it.
            if (given := file_format.default_fragment_scan_options) == arrow.ParquetFragmentScanOptions():
                given = arrow.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
            options["fragment_scan_options"] = given
        # A name would be taken for a path to a nested field if it had a dot.
        fields = {name: arrow.field(name) for name in columns}
        # With threads, Arrow decodes further ahead the more files there are, whatever else it is told.
        scanner = self.dataset.scanner(
            columns=fields,
            batch_size=batch_rows,
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
            **options,
        )
        return scanner.to_reader()


class Spool:
    """The frames of an iterator, kept column by column in a temporary file. Threads may share one.

    The file has no name, so that nothing is left of it however the process ends. Each frame is a pickled
    header, which has its column names, its height and the size of each column, followed by those columns.
    """

    def __init__(self, frames: Iterable[Any]) -> None:
        if any(frames is other for other in _interrupted):
            raise DataError(
                f"an earlier call stopped partway through this {type(frames).__name__}; make a new one"
            )
        with _translate_spool_errors():
            self._file = tempfile.TemporaryFile(prefix="bayesdsl-")  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0
        close = weakref.finalize(self, self._file.close)
        try:
            self._write_frames(frames)
        except BaseException:
            close()
            raise

    def _write_frames(self, frames: Iterable[Any]) -> None:
        """Write every frame that has rows or, if none has, one without."""
        empty = None
        try:
            for part in _iter_eager_parts(frames):
                if part.height:
                    self._write_frame(part)
                elif empty is None or not empty.header:
                    empty = part
        except BaseException:
            if isinstance(frames, Generator):
                frames.close()
            else:
                _interrupted.append(frames)
            raise
        if not self._size:
            if empty is None:
                raise DataError(
                    f"this {type(frames).__name__} gave no frames; it can be read only once, so make a new "
                    "one for each call, or pass a list of the frames"
                )
            self._write_frame(empty)

    def _write_frame(self, part: EagerPart) -> None:
        columns = [_pickle_column(part, index) for index in range(len(part.header))]
        with _translate_spool_errors():
            pickle.dump((part.header, part.height, [*map(len, columns)]), self._file)
            self._file.writelines(columns)
            self._file.flush()
            self._size = self._file.tell()

    def iter_parts(self, locale: Locale) -> Iterator[EagerPart]:
        """Yield each frame as a part, which loads a column only if it is requested."""
        position = 0
        while position < self._size:
            (header, height, sizes), position = self._load(position)
            *starts, position = accumulate(sizes, initial=position)
            yield EagerPart(header, partial(self._load_column, starts), height, locale)

    def _load_column(self, starts: Sequence[int], index: int) -> ConvertedColumn:
        stored, _ = self._load(starts[index])
        if isinstance(stored, str):
            raise ValueError(stored)
        return ConvertedColumn(pl.Series(stored, dtype=pl.Object)) if isinstance(stored, list) else stored

    def _load(self, position: int) -> tuple[Any, int]:
        """Return the object that was pickled at a position of the file, and the position after it."""
        with self._lock:
            self._file.seek(position)
            return pickle.load(self._file), self._file.tell()


def _pickle_column(part: EagerPart, index: int) -> bytes:
    """Pickle a column, or else the reason why it cannot be read, which matters only if it is requested."""
    try:
        column = part.get_column(index)
        return pickle.dumps(column.cells.to_list() if column.cells.dtype == pl.Object else column)
    except (*CONVERSION_ERRORS, pickle.PicklingError, AttributeError) as error:
        return pickle.dumps(str(error))


def _iter_eager_parts(items: Iterable[Any]) -> Iterator[EagerPart]:
    """Yield each of an iterator's frames as a part. Records are gathered, and a query is run in batches."""
    for are_records, run in groupby(items, lambda item: isinstance(item, Mapping)):
        if are_records:
            # They are copied, since a generator may fill one dict again and again.
            while records := [*map(dict, islice(run, _RECORDS_PER_FRAME))]:
                yield cast("EagerPart", open_frame(records, Locale()))
            continue
        for item in run:
            if not is_frame(item):
                raise DataError(
                    f"cannot read a table from an iterator that gives a {type(item).__name__}; yield Polars, "
                    "pandas or Arrow frames, or a dict for each row, and pass any paths as a list"
                )
            part = open_frame(item, Locale())
            if isinstance(part, LazyPart):
                for batch, _ in part.batches(ColumnRequest((), all_columns=True)):
                    yield cast("EagerPart", open_frame(pl.DataFrame(batch.columns), Locale()))
            else:
                yield cast("EagerPart", part)


def _iter_scanned(scanner: Any) -> Iterator[Any]:
    """Yield the rows of an Arrow Scanner as Arrow tables."""
    with _translate_arrow_errors():
        reader = scanner.to_reader()
        yield from _gather_batches(reader, _RECORDS_PER_FRAME)


def _gather_batches(reader: Any, least_rows: int) -> Iterator[Any]:
    """Join a reader's batches, which a filter may leave tiny, into Arrow tables. There is at least one."""
    make_table = partial(sys.modules["pyarrow"].Table.from_batches, schema=reader.schema)
    pending, rows, is_first = [], 0, True
    for batch in reader:
        if batch.num_rows:
            pending.append(batch)
            rows += batch.num_rows
        if 2 * rows >= least_rows:
            yield make_table(pending)
            pending, rows, is_first = [], 0, False
    if pending or is_first:
        yield make_table(pending)


def _is_arrow(data: Any, module: str, class_name: str) -> bool:
    """Return whether an object is of one of PyArrow's classes, without importing PyArrow."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], class_name))


@contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    """Turn an error of Arrow's or of Polars' in the block into a DataError."""
    try:
        yield
    except (sys.modules["pyarrow"].ArrowException, pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"cannot read the Arrow dataset: {reason}") from error


@contextmanager
def _translate_spool_errors() -> Iterator[None]:
    """Turn a failure to write the temporary file into a DataError."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"cannot keep the frames in a temporary file: {error.strerror or error}; "
            "set TMPDIR to a folder with room for them"
        ) from error
