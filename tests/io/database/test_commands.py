import json

import pytest

import bayesdsl

pytestmark = pytest.mark.parametrize("db", ["duckdb"], indirect=True)


@pytest.fixture(autouse=True)
def spec_file(write, spec):
    write("s.yaml", bayesdsl.compile(spec).spec.to_yaml())


def test_a_database_stands_in_place_of_a_file(db, cli):
    cli("fit", "s.yaml", db.location, "--query", "FROM customers", "--missing", "?", "-o", "m.bayes")
    assert bayesdsl.load_model("m.bayes").spec.data.missing == ("?",)
    source = (db.location, "--table", "customers", "--related", f"orders={db.location}")
    cli("predict", "m.bayes", *source, "--keep", "id", "-o", db.location, "--into", "scores")
    assert db.run("SELECT id FROM scores WHERE prediction = 'yes'") == [(2,), (4,)]


def test_test_and_related_may_name_tables_of_the_database(db, cli):
    db.run("ALTER TABLE orders RENAME TO sales; CREATE TABLE later AS FROM customers LIMIT 2")
    command = ("evaluate", "s.yaml", db.location, "--table", "customers", "--related", "orders=sales")
    assert json.loads(cli(*command, "--test", "later", "--json").stdout)["rows"] == 2
    assert "not held out" in cli(*command, "--test", "customers", code=1).stderr


def test_misused_flags_are_explained(db, cli, write):
    for arguments, message, code in [
        ((write("t.csv", "x\n1\n"), "--table", "t"), "for a database", 2),
        ((db.location, "t.csv"), "read alone", 2),
        ((db.location, "--table", "t", "--query", "FROM t"), "choose one", 2),
        (("shp.duckdb", "--table", "t"), "no such file", 1),
    ]:
        assert message in cli("validate", "s.yaml", *arguments, code=code).stderr


def test_no_output_replaces_a_database(db, cli):
    source = (db.location, "--table", "customers", "-o", db.location)
    for command in (("init", "-t", "churned", "--force"), ("fit", "s.yaml"), ("report", "s.yaml")):
        assert "is a database" in cli(*command, *source, code=1).stderr
    assert db.run("SELECT count(*) FROM customers") == [(4,)]


def test_init_does_not_join_the_tables_that_the_labels_come_from(db, cli):
    db.run("CREATE TABLE labels AS SELECT id, churned = 'yes' AS gone FROM customers")
    query = "SELECT id, plan, seen, churned = 'yes' AS gone FROM customers"
    links = ("--key", "id", "--time", "placed", "--as-of", "seen")
    written = cli("init", db.location, "--query", query, "-t", "gone", *links).stdout
    assert list(bayesdsl.parse_spec(written).related) == ["orders"]
