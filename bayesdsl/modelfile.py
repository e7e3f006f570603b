"""The stored form of a model: a zip of one JSON document and some Parquet tables. It holds no code."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints
from bayesdsl.atomic import PathLike, replacing
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.errors import BayesDSLError, ModelFileError
from bayesdsl.spec.parse import as_spec
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.histogram import Histogram
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Statistic
from bayesdsl.stats.summary import Summary
from bayesdsl.version import __version__

FORMAT = "bayesdsl-model"
FORMAT_VERSION = 1
_MANIFEST = "model.json"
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


def save(fitted: Fitted, path: PathLike) -> None:
    with replacing(path, ModelFileError) as scratch, scratch.open("wb") as file:
        write(fitted, file)


def write(fitted: Fitted, file: IO[bytes]) -> None:
    summary, members = fitted.summary, dict[str, bytes]()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "compact": fitted.compact,
        "spec": fitted.spec.to_dict(defaults=True),
        "classes": fitted.classes.labels,
        "labels": summary.labels,
        "rows": summary.rows.tolist(),
        "weight": summary.weight.tolist(),
        "text_labels": summary.text_labels,
        "statistics": [
            _stored(summary.statistics[name], at, members) for at, name in enumerate(fitted.spec.features)
        ],
    }
    members = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()} | members
    if sum(map(len, members.values())) > limits.MODEL_BYTES:
        raise ModelFileError(
            f"the model is over the limit of {limits.MODEL_BYTES:,} bytes; prune it and save it compact"
        )
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(
                zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED if name == _MANIFEST else None
            )


def _stored(statistic: Statistic, at: int, members: dict[str, bytes]) -> dict[str, Any]:
    def table(name: str, **columns: Any) -> str:
        frame = pl.DataFrame({key: values for key, values in columns.items() if values is not None})
        frame.write_parquet(buffer := io.BytesIO(), statistics=False)
        members[path := f"features/{at}/{name}.parquet"] = buffer.getvalue()
        return path

    if isinstance(statistic, Moments):
        numbers = {key: getattr(statistic, key) for key in ("weight", "mean", "m2", "low", "high")}
        lists = {key: np.where(statistic.weight > 0, values, 0.0).tolist() for key, values in numbers.items()}
        return {"kind": "moments", **lists, "dates": statistic.dates}
    if isinstance(statistic, Histogram):
        cells = table("cells", cell=statistic.cell, label=statistic.label, count=statistic.count)
        return {
            "kind": "histogram",
            "cells": cells,
            "dropped_bits": statistic.dropped_bits,
            "dates": statistic.dates,
        }
    assert isinstance(statistic, Counts)
    cells = table(
        "cells",
        item=statistic.item,
        label=statistic.label,
        count=statistic.count,
        unscaled=statistic.unscaled,
    )
    return {"kind": "counts", "items": table("items", item=statistic.items), "cells": cells}


def load(path: PathLike) -> Fitted:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from None
    with file:
        return read(file if file.seekable() else io.BytesIO(file.read(limits.MODEL_BYTES)), str(path))


def is_model_file(path: PathLike) -> bool:
    """Whether a file is meant as a model rather than a spec."""
    if (given := Path(path).expanduser()).suffix == ".bayes":
        return True
    try:
        return given.is_file() and zipfile.is_zipfile(given)
    except OSError:
        return False


def read(file: IO[bytes], name: str) -> Fitted:
    foreign = ModelFileError(
        f"{name} is not a bayesdsl model; make one with `bayesdsl fit SPEC DATA -o MODEL`"
    )
    if file.read(2) != b"PK":
        raise foreign
    try:
        with zipfile.ZipFile(file) as archive:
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
            return _restored(manifest, archive)
    except ModelFileError:
        raise
    except _DAMAGE as error:
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        raise ModelFileError(
            f"{name} is truncated or damaged ({reason}); copy it again, or fit it again"
        ) from error


def _restored(manifest: Mapping[str, Any], archive: zipfile.ZipFile) -> Fitted:
    spec, labels = as_spec(dict(manifest["spec"])), tuple(manifest["labels"])
    _require(manifest["format_version"] == FORMAT_VERSION and all(isinstance(label, str) for label in labels))
    statistics = {}
    for (name, feature), stored in zip(spec.features.items(), manifest["statistics"], strict=True):
        statistics[name] = _statistic(stored, len(labels), archive)
        _require(isinstance(statistics[name], feature.statistic))
    rows, weight = (_amounts(manifest[key], len(labels)) for key in ("rows", "weight"))
    _require(bool(weight.all()))
    summary = Summary(labels, rows, weight, statistics, bool(manifest["text_labels"]))
    fitted = fitted_from(spec, summary, manifest["classes"], compact=bool(manifest["compact"]))
    _require(list(fitted.classes.labels) == manifest["classes"])
    return fitted


def _statistic(stored: Mapping[str, Any], labels: int, archive: zipfile.ZipFile) -> Statistic:
    if stored["kind"] == "moments":
        weight, m2 = (_amounts(stored[key], labels) for key in ("weight", "m2"))
        mean, low, high = (_amounts(stored[key], labels, -np.inf) for key in ("mean", "low", "high"))
        low, high = np.where(weight > 0, low, np.inf), np.where(weight > 0, high, -np.inf)
        return Moments(weight, mean, m2, low, high, bool(stored["dates"]))
    cells = pl.read_parquet(archive.read(stored["cells"]))
    label, count = _codes(cells["label"], labels), _amounts(cells["count"], len(cells))
    if stored["kind"] == "histogram":
        _require(stored["dropped_bits"] in range(64))
        cell = cells["cell"].to_numpy().astype(np.intp, casting="safe")
        return Histogram(cell, label, count, stored["dropped_bits"], bool(stored["dates"]))
    items = pl.read_parquet(archive.read(stored["items"]))["item"].alias("").rechunk()
    _require(stored["kind"] == "counts" and items.dtype == pl.String and not items.has_nulls())
    unscaled = _amounts(cells["unscaled"], len(cells)) if "unscaled" in cells.columns else None
    return Counts(items, _codes(cells["item"], len(items)), label, count, unscaled)


def _amounts(values: Any, size: int, least: float = 0.0) -> Floats:
    amounts = np.asarray(values, np.float64)
    _require(amounts.shape == (size,) and bool((np.isfinite(amounts) & (amounts >= least)).all()))
    return amounts


def _codes(values: pl.Series, size: int) -> Ints:
    codes = values.to_numpy().astype(np.intp, casting="safe")
    _require(bool(((codes >= 0) & (codes < size)).all()))
    return codes


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError("its numbers do not fit together")
