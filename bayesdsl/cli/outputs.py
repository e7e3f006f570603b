"""What a command checks about its output file before it starts work."""

from collections.abc import Collection
from pathlib import Path

from bayesdsl._utils.atomic import refuse_unwritable, would_replace
from bayesdsl.errors import DataError, ModelFileError
from bayesdsl.io.writing import FORMATS, is_piped, refuse_losing_table, refuse_overwriting
from bayesdsl.model import storage

MODELS, SPECS, PAGES, QUERIES = {".bayes"}, {".yaml", ".yml"}, {".html", ".htm"}, {".sql", ".txt"}
TABLES = {*FORMATS, ".gz"} - {""}
_TABLES_ONLY_READ = {".json", ".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".tab", ".dat", ".data", ".zip"}
_KNOWN = MODELS | SPECS | PAGES | QUERIES | TABLES | _TABLES_ONLY_READ


def refuse_destroying(output: str, inputs: Collection[str], *, own: Collection[str]) -> None:
    """Refuse an input, a read-only file, and an existing file of another kind than the command's `own`."""
    refuse_unwritable(output, DataError)
    refuse_overwriting(output, inputs)
    if not would_replace(output):
        return
    piped = is_piped(inputs)
    if _is_another_kind(Path(output).expanduser(), own, piped=piped):
        raise DataError(f"{output} exists and is another kind of file than this writes; choose another name")
    if piped and own == TABLES:
        refuse_losing_table(output, piped=True)


def _is_another_kind(file: Path, own: Collection[str], *, piped: bool) -> bool:
    suffix = file.suffix.lower()
    if suffix in own or file.stat().st_size == 0:
        return False
    # A model is known by its content, whatever its name. Other kinds go by their extension.
    if own == MODELS:
        return not _holds_model(file)
    # A pipe may have come from a table of any name.
    return suffix in _KNOWN or _holds_model(file) or (piped and own != TABLES)


def _holds_model(file: Path) -> bool:
    try:
        storage.load(file)
    except ModelFileError:
        return False
    return True
