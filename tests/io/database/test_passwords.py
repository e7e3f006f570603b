import pickle
import traceback
from pathlib import Path

import psycopg
import pytest

import bayesdsl
from bayesdsl import Database, DataError
from bayesdsl.io.database.locations import hide_password, is_address, parse_address

postgres_only = pytest.mark.parametrize("db", ["postgres"], indirect=True)
ADDRESSES = {
    "postgresql://ann:hush@h:1/d": "hush",
    "postgresql+psycopg://ann:hush%40hush@h:1/d": "hush@hush",
    "postgres://ann:hush@/:?#hush@h:1/d": "hush@/:?#hush",
    "postgresql://h:1/d?user=ann&password=hush@hush": "hush@hush",
    "postgresql://ann@h:1/d?pass%77ord=hush": "hush",
    r"host=h port=1 password = 'hush \' hush' dbname=d user=ann": "hush ' hush",
}
MALFORMED = [
    "postgresql://ann:hush/d",
    "postgresql://ann:1?hush=hush@h/d",
    "postgresql://h/d?password=hush&hush",
    "host=h password=hush hush",
    "host=h password='hush",
]


@pytest.mark.parametrize(("address", "password"), ADDRESSES.items())
def test_every_form_of_address_is_parsed_and_shown_without_its_password(address, password):
    assert is_address(address)
    assert parse_address(address) == {
        "host": "h",
        "port": "1",
        "dbname": "d",
        "user": "ann",
        "password": password,
    }
    assert "hush" not in repr(Database(address)) + repr(bayesdsl.Files(address))


@pytest.mark.parametrize("address", MALFORMED)
def test_a_malformed_address_is_not_quoted(address):
    with pytest.raises(DataError, match="cannot understand") as caught:
        parse_address(address)
    assert "hush" not in str(caught.value) + hide_password(address)


@pytest.mark.parametrize("location", ["mysql://ann:hush@h/d", "postgresql:/ann:hush@h/d", "ann:hush@h/d"])
def test_what_is_no_address_does_not_show_its_password_either(location, model, write):
    for use in (
        lambda: model.predict(Database(location)),
        lambda: model.predict(location),
        lambda: model.write_predictions({"plan": "paid"}, location, into="t"),
        lambda: model.write_predictions({"plan": "paid"}, location),
    ):
        with pytest.raises(DataError) as caught:
            use()
        assert "hush" not in str(caught.value)


def test_a_partition_folder_is_no_address():
    assert not any(map(is_address, ["user=7/*.csv", "host=web 1/part.csv"]))


def as_uri(db):
    """The address of the test's database as a URI, and its password, which a trusting server ignores."""
    parts = {"password": "hush-hush", "port": "5432"} | psycopg.conninfo.conninfo_to_dict(db.location)
    return "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**parts), parts["password"]


@postgres_only
def test_no_result_and_no_error_holds_the_password(db, spec):
    address, password = as_uri(db)
    customers = Database(address, "customers")
    fitted = bayesdsl.compile(spec).fit(customers)
    assert fitted.batches["name"].to_list() == [f"{address.rpartition('/')[2]}:customers"]
    assert password.encode() not in pickle.dumps(
        [fitted.drift(customers), bayesdsl.evaluate(spec, customers, folds=2)]
    )
    for faulty in (Database(address + "x"), Database(address, query=f"SELECT '{password}'::int")):
        with pytest.raises(DataError, match="cannot read") as caught:
            fitted.predict(faulty)
        assert password not in "".join(traceback.format_exception(caught.value))


@postgres_only
def test_no_command_prints_the_password(db, spec, cli, write):
    address, password = as_uri(db)
    write("s.yaml", bayesdsl.compile(spec).spec.to_yaml())
    source = (address, "--table", "customers", "--related", f"orders={address}")
    results = [
        cli("validate", "s.yaml", *source),
        cli("fit", "s.yaml", *source, "-o", "m.bayes"),
        cli("predict", "m.bayes", *source, f"--output={address}", "--into", "scores"),
        cli("predict", "m.bayes", *source, "-o", address, code=1),
        cli("predict", address, "m.bayes", code=1),
        cli("show", "m.bayes", address, code=2),
    ]
    assert [result.output for result in results if password in result.output] == []
    assert db.run("SELECT count(*) FROM scores") == [(4,)]
    assert Path("m.bayes").exists()


@postgres_only
def test_the_pg_variables_complete_an_address(db, model, monkeypatch):
    with monkeypatch.context() as patch:
        for key, value in psycopg.conninfo.conninfo_to_dict(db.location).items():
            patch.setenv("PGDATABASE" if key == "dbname" else f"PG{key.upper()}", value)
        assert len(model.predict(Database("postgresql://", "customers"))) == 4
