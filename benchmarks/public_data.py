"""The public data sets, split into training and test frames. BAYESDSL_DATA names their folder."""

import io
import os
import re
from pathlib import Path

import arff
import numpy as np
import polars as pl

ARFF = ("cmc", "credit_a", "ionosphere", "kr_vs_kp", "letter", "nursery", "vehicle", "waveform5000")
TABLES = ("adult", "bank_marketing", "spambase", "dry_bean", "house_votes", "titanic", *ARFF)
TEXTS = ("20newsgroups", "banking77", "sms_spam", "nsmc")
BUSINESS = ("amazon_access", "attrition", "bank_churn", "hmeq", "hotel", "magic", "mlc_churn", "steel")
OTHERS = ("iris", "penguins", "clothing_reviews", "algerian_fires", "korean_traffic", "air_quality")
F1_TABLES = ("results", "standings", "qualifying")


def folder() -> Path | None:
    """Where the data sets are, if that is known."""
    return Path(os.environ["BAYESDSL_DATA"]) if os.environ.get("BAYESDSL_DATA") else None


def _csv(path: str, **options) -> pl.DataFrame:
    return pl.read_csv(folder() / path, infer_schema_length=None, **options)


def _adult(name: str) -> pl.DataFrame:
    lines = (folder() / "adult" / name).read_text().splitlines()
    text = "\n".join(line.replace(", ", ",").rstrip(".") for line in lines if "," in line and "?" not in line)
    return pl.read_csv(io.StringIO(text), has_header=False)


def _arff(name: str) -> pl.DataFrame:
    table = arff.loads((folder() / "arff" / f"{name}.arff").read_text())
    schema = {
        column: pl.String if isinstance(kind, list) else pl.Float64 for column, kind in table["attributes"]
    }
    return pl.DataFrame(table["data"], schema, orient="row")


def _split(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    held_out = np.random.RandomState(0).rand(len(frame)) < 1 / 3
    return frame.filter(~held_out), frame.filter(held_out)


def load(name: str) -> tuple[pl.DataFrame, pl.DataFrame, str]:
    """The training rows, the test rows and the target's name."""
    if name in BUSINESS:
        return *_split(pl.read_parquet(folder() / f"business/{name}.parquet")), "y"
    if name in ARFF:
        frame = _arff(name)
        return *_split(frame), frame.columns[-1]
    match name:
        case "adult":
            train = _adult("adult.data")
            return train, _adult("adult.test"), train.columns[-1]
        case "bank_marketing":
            return *_split(_csv("bank_marketing/bank.csv", separator=";")), "y"
        case "spambase":
            frame = _csv("spambase/spambase.data", has_header=False)
            return *_split(frame), frame.columns[-1]
        case "dry_bean":
            return *_split(pl.read_excel(folder() / "dry_bean/Dry_Bean_Dataset.xlsx")), "Class"
        case "house_votes":
            text = (folder() / "house_votes/house-votes-84.data").read_text().strip()
            frame = pl.read_csv(io.StringIO(text), has_header=False, null_values="?")
            return *_split(frame), frame.columns[0]
        case "titanic":
            return *_split(
                _csv("titanic/train.csv").drop("PassengerId", "Name", "Ticket", "Cabin")
            ), "Survived"
        case "20newsgroups":
            frame = pl.read_parquet(folder() / "20newsgroups/20newsgroups_bydate.parquet")
            return *(frame.filter(split=part).select("text", "label") for part in ("train", "test")), "label"
        case "banking77":
            return _csv("banking77/train.csv"), _csv("banking77/test.csv"), "category"
        case "sms_spam":
            options = {"separator": "\t", "quote_char": None, "new_columns": ["label", "text"]}
            return *_split(_csv("sms_spam/SMSSpamCollection", has_header=False, **options)), "label"
        case "nsmc":
            frame = pl.read_parquet(folder() / "nsmc/nsmc_raw_sample.parquet")
            return *_split(frame.select(text="review", label="label")), "label"
    raise ValueError(name)


def load_f1() -> tuple[pl.DataFrame, pl.DataFrame, dict[str, pl.DataFrame]]:
    """The drivers before 2005, those from then on, and their related tables."""
    drivers, *tables = (pl.read_parquet(folder() / f"f1/{name}.parquet") for name in ("drivers", *F1_TABLES))
    is_early = pl.col("date").dt.year() < 2005
    return drivers.filter(is_early), drivers.filter(~is_early), dict(zip(F1_TABLES, tables, strict=True))


def whole(name: str) -> tuple[pl.DataFrame, str]:
    """All the rows of any data set, and the target's name."""
    match name:
        case "iris":
            return _csv("iris/iris.csv"), "variety"
        case "penguins":
            return _csv("penguins/penguins.csv", null_values="NA"), "species"
        case "clothing_reviews":
            return _csv("clothing_reviews/reviews.csv")[:, 1:], "Recommended IND"
        case "algerian_fires":
            lines = (folder() / "algerian_fires/fires.csv").read_text().replace(" ", "").splitlines()
            rows = dict.fromkeys(line for line in lines if line.count(",") == 13)
            return pl.read_csv(io.StringIO("\n".join(rows)), infer_schema_length=None), "Classes"
        case "korean_traffic":
            text = (folder() / "korean_traffic/accidents.csv").read_text(encoding="cp949")
            return pl.read_csv(io.StringIO(re.sub(" +,", ",", text)), infer_schema_length=None), "주야"
        case "air_quality":
            # It has no target, so the day's half stands in.
            options = {"separator": ";", "decimal_comma": True, "null_values": ["-200", "-200,0"]}
            frame = _csv("air_quality/AirQualityUCI.csv", **options)[:, :15].drop_nulls("Time")
            return frame.with_columns(afternoon=pl.col("Time") >= "12").drop("Date", "Time"), "afternoon"
    train, test, target = load(name)
    return pl.concat([train, test], how="vertical_relaxed"), target
