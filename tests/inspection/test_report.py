import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import PENGUINS, ROOT

import bayesdsl

EVIL = "<script>document.title='owned'</script><img src=x>\x1b[31m{{7*7}}\"'"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def hostile():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 80)
    noisy = np.where(random.random(80) < 0.8, y, 1 - y)
    table = {
        EVIL: np.array([EVIL, "b"])[noisy],
        "t": np.array([f"{EVIL} x", "y"])[noisy],
        "n": y + random.normal(size=80),
    }
    features = {
        EVIL: "categorical",
        "t": {"distribution": "multinomial-text", "tokenizer": "whitespace"},
        "n": "gaussian",
    }
    spec = {"target": EVIL + "!", "description": EVIL, "features": features}
    return bayesdsl.report(spec, table | {EVIL + "!": np.array([EVIL, "B"])[y]}, quote_rows=True)


def test_the_page_has_every_section_and_needs_no_network(cli):
    cli(
        "report",
        ROOT / "specs/churn.yaml",
        ROOT / "examples/customers.csv",
        "--quote-rows",
        "-o",
        "report.html",
    )
    with open("report.html", encoding="utf-8") as file:  # noqa: PTH123
        page = Page(html := file.read())
    for words in (
        "Accuracy",
        "Findings",
        "Confusion",
        "Calibration",
        "ROC",
        "Importance",
        "Lift for yes",
        "Where to abstain",
        "holds only that word",
        "mistakes",
        "ngrams: [1, 2]",
    ):
        assert words in page.text
    assert page.tags.count("svg") == 11
    assert not re.search(r"https?:|<script|src=|url\((?!#)", html)


def test_the_page_has_segments_and_the_split_even_if_no_row_is_answered(cli, write):
    write("s.yaml", "target: team\nabstain_below: 0.99\nfeatures: {channel: categorical}")
    flags = ["--group-by", "customer", "--by", "channel", "-o", "report.html"]
    cli("report", "s.yaml", ROOT / "examples/tickets.csv", *flags)
    text = Page(Path("report.html").read_text(encoding="utf-8")).text
    assert all(words in text for words in ("each 'customer' whole", "By channel", "Coverage", "Lift"))
    assert not re.search(r"\bnan\b", text)


def test_users_text_stays_text(hostile):
    page = Page(hostile.html)
    assert not {"script", "img"} & set(page.tags)
    assert "\x1b" not in hostile.html
    assert "<script>document.title" in page.text
    assert "{{7*7}}" in page.text


def test_charts_are_valid_one_by_one_and_a_trained_model_can_be_reported():
    features = {
        "body_mass_g": "poisson",
        "bill_depth_mm": "lognormal",
        "bill_length_mm": "binned",
        "sex": "categorical",
    }
    report = bayesdsl.report(
        bayesdsl.compile({"target": "species", "features": features}).fit(
            pl.read_csv(PENGUINS, null_values="NA")
        ),
        PENGUINS,
    )
    assert (set(report.charts), set(report.features)) == (
        {"confusion", "calibration", "roc", "importance", "precision_recall", "gain", "coverage"},
        set(features),
    )
    assert all(chart.to_dict(validate=True) for chart in (*report.charts.values(), *report.features.values()))


def test_a_real_browser_shows_the_page_and_runs_nothing(hostile, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("put chromium on the PATH to open the report in a browser")
    hostile.save(tmp_path / "report.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    address = (tmp_path / "report.html").as_uri()
    dom = subprocess.run(
        [browser, *flags, "--dump-dom", address], capture_output=True, text=True, timeout=120, check=True
    ).stdout
    page = Page(dom)
    assert page.tags.count("svg") == 10
    assert not {"script", "img"} & set(page.tags)
    assert "Naive Bayes report</title>" in dom


@pytest.mark.slow
def test_every_name_is_drawn():
    names = ["constructor", "__proto__", "if", "toString", "a.b[0]", "q\"'\\", "\uffff", "a" + "😀" * 40]
    names += ["long " * 500 + "a", "long " * 500 + "b"]
    for some in (names[:5], names[5:]):
        table = dict.fromkeys(some, some * 6) | {"n": np.arange(30) % 7, "y": some * 6}
        features = dict.fromkeys(some, "categorical") | {"n": "gaussian"}
        html = bayesdsl.report({"target": "y", "features": features}, table, by_term=True).html
        importance, *drawn, confusion, _, roc, recall, gain, _ = re.findall("<svg.*?</svg>", html, re.DOTALL)
        assert confusion.count('"rect mark"') == 5
        assert [chart.count('"line mark"') for chart in (roc, recall, gain)] == [5 + 1, 5, 5 + 1]
        assert importance.count('"bar"') == 6
        assert [chart.count('"bar"') for chart in drawn] == [25] * 5 + [0]
        assert drawn[-1].count('"line mark"') == 5
        html = bayesdsl.report({"target": "y", "features": features}, table).html
        importance, *heat_maps, _ = re.findall("<svg.*?</svg>", html, re.DOTALL)[:7]
        assert importance.count('"bar"') == 6
        cells = [re.findall(r'<path d="M([^h]*)h[^>]*stroke="white"', chart) for chart in heat_maps]
        assert [len(set(corners)) for corners in cells] == [6 * 5] * 5
