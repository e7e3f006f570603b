import json

import pytest

SPEC = "target: y\nrelated: {orders: {key: id}}\nderived: {n: count(orders)}\nfeatures: {n: poisson}\n"
RELATED = ("--related", "orders=a.csv", "--related", "orders=b.csv")


@pytest.fixture(autouse=True)
def files(write):
    write("s.yaml", SPEC)
    write("main.csv", "id,y\n1,no\n2,yes\n3,no\n4,yes\n")
    write("test.csv", "id,y\n3,no\n5,yes\n")
    write("a.csv", "id,amount\n" + "1,5\n" * 4)
    write("b.csv", "id,amount\n" + "3,5\n" * 4)


def test_a_name_given_twice_adds_files(cli):
    cli("fit", "s.yaml", "main.csv", *RELATED, "-o", "m.bayes")
    lines = cli("predict", "m.bayes", "main.csv", *RELATED).stdout.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["no", "yes", "no", "yes"]


def test_the_test_table_gets_the_related_tables_too(cli):
    result = cli("evaluate", "s.yaml", "main.csv", "--test", "test.csv", *RELATED, "--json")
    assert json.loads(result.stdout)["accuracy"] == 1


def test_a_related_table_needs_a_name(cli):
    assert "NAME=FILE" in cli("validate", "s.yaml", "main.csv", "--related", "a.csv", code=2).stderr


def test_an_output_never_replaces_a_related_file(cli, tmp_path):
    cli("fit", "s.yaml", "main.csv", *RELATED, "-o", "m.bayes")
    assert "also an input" in cli("predict", "m.bayes", "main.csv", *RELATED, "-o", "b.csv", code=1).stderr
    assert (tmp_path / "b.csv").read_text().startswith("id,amount")
