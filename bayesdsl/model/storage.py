"""The model file: a zip of one JSON manifest and some Parquet tables. It holds no code.

A file stores the spec and the unsmoothed statistics, and the parameters are estimated again after it is
opened. Every earlier format version still opens. docs/model-file.md describes the layout.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.columns.cell_formats import FIXED_CENTURY, ColumnFormat, FormatField, Locale, ObservedFormat
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.distributions.registry import find_distribution
from bayesdsl.distributions.statistics.base import Shelf, Statistic, check_stored_floats, require_consistent
from bayesdsl.errors import BayesDSLError, ModelFileError, SpecError, quoted
from bayesdsl.model.fitted import FittedModel, build_fitted_model, hash_pruned
from bayesdsl.model.summary import ColumnProfile, CountedTable, Summary
from bayesdsl.spec.definition import Spec, collect_inputs, link_features
from bayesdsl.spec.parse import as_spec
from bayesdsl.version import FORMAT_VERSION, __version__

_FORMAT_NAME = "bayesdsl-model"
_MANIFEST = "model.json"
_ZIP_START = b"PK"
# Whatever opening a truncated or altered file can raise.
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, ArithmeticError),
    *(
        AttributeError,
        RuntimeError,
        OSError,
        BayesDSLError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ),
)


def load(path: PathLike) -> FittedModel:
    """Open the model file at a path."""
    return from_bytes(read_file(path), str(path))


def read_file(path: PathLike) -> bytes:
    """Return the bytes of a model file. Of a file that is not a zip, only the first bytes are read."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(len(_ZIP_START))
            return start + file.read() if start == _ZIP_START else start
    except OSError as error:
        raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from None


def is_model_file(path: PathLike) -> bool:
    """Tell whether a file is meant as a model rather than a spec, by its suffix or by its being a zip."""
    if (given := Path(path).expanduser()).suffix == ".bayes":
        return True
    try:
        return given.is_file() and zipfile.is_zipfile(given)
    except OSError:
        return False


def to_bytes(fitted: FittedModel) -> bytes:
    """Return the content of a model file. Pruned words and levels are stored only as hashes."""
    summary, members = hash_pruned(fitted.spec, fitted.summary), dict[str, bytes]()
    manifest = {
        "format": _FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "estimated_as": fitted.format_version,
        "written_by": __version__,
        "compact": fitted.compact,
        "spec": fitted.spec.to_dict(defaults=True),
        "classes": fitted.classes.labels,
        "labels": summary.labels,
        "rows": summary.rows.tolist(),
        "weight": summary.weight.tolist(),
        "text_labels": summary.text_labels,
        "habits": sorted(summary.formats),
        "batches": [batch._asdict() for batch in summary.counted_tables],
        "forgotten": summary.forgotten,
        "columns": {name: profile._asdict() for name, profile in sorted(summary.profiles.items())},
        "statistics": [
            _store_statistic(summary.statistics[name], index, members)
            for index, name in enumerate(fitted.spec.features)
        ],
    }
    members = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()} | members
    if sum(map(len, members.values())) > limits.MODEL_BYTES:
        raise ModelFileError(
            f"the model is over the limit of {limits.MODEL_BYTES:,} bytes; prune it and save it compact"
        )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(
                zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED if name == _MANIFEST else None
            )
    return file.getvalue()


def _store_statistic(statistic: Statistic, index: int, members: dict[str, bytes]) -> dict[str, Any]:
    """Return the manifest entry of feature number `index`, and add its Parquet tables to `members`."""
    return {"kind": statistic.kind, **statistic.stored(Shelf(members, f"features/{index}"))}


def from_bytes(stored: bytes, name: str) -> FittedModel:
    """Rebuild a model from the content of its file. Error messages call the file `name`."""
    not_a_model = ModelFileError(
        f"{name} is not a bayesdsl model; make one with `bayesdsl fit SPEC DATA -o MODEL`"
    )
    if not stored.startswith(_ZIP_START):
        raise not_a_model
    try:
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.MODEL_BYTES:
                raise ModelFileError(f"{name} is over the limit of {limits.MODEL_BYTES:,} bytes for a model")
            manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else {}
            if manifest.get("format") != _FORMAT_NAME:
                raise not_a_model
            if manifest["format_version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{name} has format version {manifest['format_version']}, which is newer than this "
                    f"bayesdsl reads ({FORMAT_VERSION}); upgrade bayesdsl"
                )
            _require_distributions(manifest["spec"], name)
            return _restore_model(manifest, {member: archive.read(member) for member in archive.namelist()})
    except ModelFileError:
        raise
    except _DAMAGE_ERRORS as error:
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        raise ModelFileError(
            f"{name} is truncated or damaged ({reason}); copy it again, or fit it again"
        ) from error


def _require_distributions(spec: Mapping[str, Any], name: str) -> None:
    """Raise a ModelFileError if a stored spec uses a distribution that cannot be loaded."""
    for distribution in dict.fromkeys(options["distribution"] for options in spec["features"].values()):
        try:
            family = find_distribution(distribution)
        except SpecError as error:
            raise ModelFileError(f"{name}: {error}") from error
        if family is None:
            raise ModelFileError(
                f"{name} uses the distribution {quoted(distribution)}, which is not installed; "
                "install the package that provides it"
            )


def _restore_model(manifest: Mapping[str, Any], members: dict[str, bytes]) -> FittedModel:
    """Rebuild a model from its manifest and the zip's other files, checking that they are consistent."""
    spec, labels = _restore_spec(manifest), tuple(manifest["labels"])
    require_consistent(manifest["format_version"] in range(1, FORMAT_VERSION + 1))
    require_consistent(all(isinstance(label, str) for label in labels))
    statistics = {}
    for index, (name, stored) in enumerate(zip(spec.features, manifest["statistics"], strict=True)):
        statistic = link_features(spec)[name].feature.statistic
        require_consistent(stored["kind"] == statistic.kind)
        statistics[name] = statistic.restored(stored, len(labels), Shelf(members, f"features/{index}"))
    rows, weight = (check_stored_floats(manifest[key], len(labels)) for key in ("rows", "weight"))
    require_consistent(bool(weight.all()))
    summary = Summary(
        labels,
        rows,
        weight,
        statistics,
        bool(manifest["text_labels"]),
        formats=_restore_formats(manifest, spec) | _infer_legacy_formats(manifest, spec, statistics),
        counted_tables=_restore_counted_tables(manifest),
        profiles=TypeAdapter(dict[str, ColumnProfile]).validate_python(manifest.get("columns", {})),
        forgotten=tuple(map(str, manifest.get("forgotten", ()))),
    )
    fitted = build_fitted_model(spec, summary, manifest["classes"], compact=bool(manifest["compact"]))
    require_consistent(list(fitted.classes.labels) == manifest["classes"])
    estimated_as = manifest.get("estimated_as", manifest["format_version"])
    require_consistent(estimated_as in range(1, FORMAT_VERSION + 1))
    return replace(fitted, format_version=estimated_as)


def _restore_spec(manifest: Mapping[str, Any]) -> Spec:
    """Return the model's spec.

    In versions 1 and 2 the table's markers also made a derived number missing. They now become markers of the
    features that read such a number, so that the model counts and predicts as it did.
    """
    spec = as_spec(dict(manifest["spec"]))
    markers = [marker for marker in spec.data.missing if find_numeric_markers((marker,))]
    if manifest["format_version"] >= 3 or not markers:
        return spec
    plain = spec.to_dict()
    for name, feature in spec.features.items():
        if not spec.derived.keys().isdisjoint(feature.column_names()):
            plain["features"][name]["missing_values"] = [*dict.fromkeys([*feature.missing_values, *markers])]
    return as_spec(plain)


def _restore_counted_tables(manifest: Mapping[str, Any]) -> tuple[CountedTable, ...]:
    """Return the tables that the model has counted.

    Versions 1 and 2 did not record their tables, so all their rows count as one table without a name.
    """
    if manifest["format_version"] < 3:
        return (CountedTable(None, int(sum(manifest["rows"]))),)
    return tuple(TypeAdapter(list[CountedTable]).validate_python(manifest["batches"]))


def _restore_formats(manifest: Mapping[str, Any], spec: Spec) -> frozenset[ObservedFormat]:
    """Return how the training files wrote their numbers and dates.

    Version 1 stored only the decimal mark and the date order that the spec declared.
    """
    if manifest["format_version"] > 1:
        return frozenset(
            ObservedFormat(str(column), FormatField(format_field), str(value))
            for column, format_field, value in manifest["habits"]
        )
    declared = ColumnFormat.from_locale(Locale(spec.data.decimal, spec.data.date_order))
    return frozenset(
        observed
        for source in iter_source_inputs(collect_inputs(spec))
        for observed in declared.list_observed(source.column)
    )


def _infer_legacy_formats(
    manifest: Mapping[str, Any], spec: Spec, statistics: Mapping[str, Statistic]
) -> set[ObservedFormat]:
    """Return the formats that make a model of version 1 or 2 read its columns as it did when it was stored.

    Those versions put two-digit years in a fixed century. Their numeric statistics recorded whether a column
    held dates or numbers, but not whether it held times, so times are accepted as well.
    """
    if manifest["format_version"] >= 3:
        return set()
    formats = {FIXED_CENTURY}
    for name, (_, (first_input, *_)) in link_features(spec).items():
        if statistics[name].kind in ("moments", "sums", "histogram") and first_input.derivation is None:
            quantities = ("dates" if statistics[name].dates else "numbers", "times")
            formats |= {
                ObservedFormat(first_input.column, FormatField.QUANTITY, quantity) for quantity in quantities
            }
    return formats
