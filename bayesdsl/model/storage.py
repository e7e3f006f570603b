"""The stored form of a model: a zip of one JSON document and some Parquet tables. It holds no code."""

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
from bayesdsl.columns.base import sources_of
from bayesdsl.columns.cell_formats import FIXED_CENTURY, ColumnFormat, FormatField, Locale, ObservedFormat
from bayesdsl.distributions.registry import family_named
from bayesdsl.distributions.statistics.base import Shelf, Statistic, checked_amounts, require_sound
from bayesdsl.errors import BayesDSLError, ModelFileError, SpecError, quoted
from bayesdsl.model.fitted import Fitted, fitted_from, hash_pruned
from bayesdsl.model.summary import ColumnProfile, CountedTable, Summary
from bayesdsl.spec.definition import Spec, inputs_of, linked
from bayesdsl.spec.parse import as_spec
from bayesdsl.version import FORMAT_VERSION, __version__

FORMAT = "bayesdsl-model"
_MANIFEST = "model.json"
_ZIP_START = b"PK"
_DAMAGE = (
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


def to_bytes(fitted: Fitted) -> bytes:
    """Return the content of a model file."""
    summary, members = hash_pruned(fitted.spec, fitted.summary), dict[str, bytes]()
    manifest = {
        "format": FORMAT,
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
        "batches": [batch._asdict() for batch in summary.batches],
        "columns": {name: profile._asdict() for name, profile in sorted(summary.profiles.items())},
        "statistics": [
            _stored(summary.statistics[name], at, members) for at, name in enumerate(fitted.spec.features)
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


def _stored(statistic: Statistic, at: int, members: dict[str, bytes]) -> dict[str, Any]:
    return {"kind": statistic.kind, **statistic.stored(Shelf(members, f"features/{at}"))}


def load(path: PathLike) -> Fitted:
    return from_bytes(read_file(path), str(path))


def read_file(path: PathLike) -> bytes:
    """Read a model file. Of any other file, only enough is read to tell that it is none."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(len(_ZIP_START))
            return start + file.read() if start == _ZIP_START else start
    except OSError as error:
        raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from None


def is_model_file(path: PathLike) -> bool:
    """Whether a file is meant as a model rather than a spec."""
    if (given := Path(path).expanduser()).suffix == ".bayes":
        return True
    try:
        return given.is_file() and zipfile.is_zipfile(given)
    except OSError:
        return False


def from_bytes(stored: bytes, name: str) -> Fitted:
    """Open the content of a model file, which messages call `name`."""
    foreign = ModelFileError(
        f"{name} is not a bayesdsl model; make one with `bayesdsl fit SPEC DATA -o MODEL`"
    )
    if not stored.startswith(_ZIP_START):
        raise foreign
    try:
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.MODEL_BYTES:
                raise ModelFileError(f"{name} is over the limit of {limits.MODEL_BYTES:,} bytes for a model")
            manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else {}
            if manifest.get("format") != FORMAT:
                raise foreign
            if manifest["format_version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{name} has format version {manifest['format_version']}, which is newer than this "
                    f"bayesdsl reads ({FORMAT_VERSION}); upgrade bayesdsl"
                )
            _require_distributions(manifest["spec"], name)
            return _restored(manifest, {member: archive.read(member) for member in archive.namelist()})
    except ModelFileError:
        raise
    except _DAMAGE as error:
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        raise ModelFileError(
            f"{name} is truncated or damaged ({reason}); copy it again, or fit it again"
        ) from error


def _require_distributions(spec: Mapping[str, Any], name: str) -> None:
    for distribution in dict.fromkeys(options["distribution"] for options in spec["features"].values()):
        try:
            family = family_named(distribution)
        except SpecError as error:
            raise ModelFileError(f"{name}: {error}") from error
        if family is None:
            raise ModelFileError(
                f"{name} uses the distribution {quoted(distribution)}, which is not installed; "
                "install the package that provides it"
            )


def _restored(manifest: Mapping[str, Any], members: dict[str, bytes]) -> Fitted:
    spec, labels = as_spec(dict(manifest["spec"])), tuple(manifest["labels"])
    require_sound(manifest["format_version"] in range(1, FORMAT_VERSION + 1))
    require_sound(all(isinstance(label, str) for label in labels))
    statistics = {}
    for at, (name, stored) in enumerate(zip(spec.features, manifest["statistics"], strict=True)):
        statistic = linked(spec)[name].feature.statistic
        require_sound(stored["kind"] == statistic.kind)
        statistics[name] = statistic.restored(stored, len(labels), Shelf(members, f"features/{at}"))
    rows, weight = (checked_amounts(manifest[key], len(labels)) for key in ("rows", "weight"))
    require_sound(bool(weight.all()))
    summary = Summary(
        labels,
        rows,
        weight,
        statistics,
        bool(manifest["text_labels"]),
        formats=_formats(manifest, spec) | _old_readings(manifest, spec, statistics),
        batches=_batches(manifest),
        profiles=TypeAdapter(dict[str, ColumnProfile]).validate_python(manifest.get("columns", {})),
    )
    fitted = fitted_from(spec, summary, manifest["classes"], compact=bool(manifest["compact"]))
    require_sound(list(fitted.classes.labels) == manifest["classes"])
    estimated_as = manifest.get("estimated_as", manifest["format_version"])
    require_sound(estimated_as in range(1, FORMAT_VERSION + 1))
    return replace(fitted, format_version=estimated_as)


def _batches(manifest: Mapping[str, Any]) -> tuple[CountedTable, ...]:
    """Versions 1 and 2 did not record their tables, so all their rows are one without a name."""
    if manifest["format_version"] < 3:
        return (CountedTable(None, int(sum(manifest["rows"]))),)
    return tuple(TypeAdapter(list[CountedTable]).validate_python(manifest["batches"]))


def _formats(manifest: Mapping[str, Any], spec: Spec) -> frozenset[ObservedFormat]:
    """Version 1 remembers only the decimal mark and the date order that were declared."""
    if manifest["format_version"] > 1:
        return frozenset(
            ObservedFormat(str(column), FormatField(format_field), str(way))
            for column, format_field, way in manifest["habits"]
        )
    declared = ColumnFormat.from_locale(Locale(spec.data.decimal, spec.data.date_order))
    return frozenset(
        observed
        for wanted in sources_of(inputs_of(spec))
        for observed in declared.list_observed(wanted.column)
    )


def _old_readings(
    manifest: Mapping[str, Any], spec: Spec, statistics: Mapping[str, Statistic]
) -> set[ObservedFormat]:
    """Versions 1 and 2 recorded of some statistics whether they held dates, and never knew a time."""
    if manifest["format_version"] >= 3:
        return set()
    formats = {FIXED_CENTURY}
    for name, (_, (wanted, *_)) in linked(spec).items():
        if statistics[name].kind in ("moments", "sums", "histogram") and wanted.derivation is None:
            ways = ("dates" if statistics[name].dates else "numbers", "times")
            formats |= {ObservedFormat(wanted.column, FormatField.QUANTITY, way) for way in ways}
    return formats
