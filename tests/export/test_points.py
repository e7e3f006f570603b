import pytest
from support import make_card_model, name_card_lines

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


@pytest.mark.parametrize("whole", [False, True])
def test_the_query_adds_up_the_card(database, whole):
    model, rows = make_card_model()
    card = model.scorecard(1, 500, 3, 15, whole=whole)
    lines = {(feature, level): points for feature, level, _, points, *_ in card.rows()}
    by_hand = [500 + sum(lines[line] for line in name_card_lines(*row)) for row in rows.rows()]
    names, _, results = database.score(model, rows, points=bayesdsl.Points(1, 500, 3, 15, whole))
    scores = [result[-1] for result in results]
    assert names[-3:] == ["p_0", "p_1", "points"]
    assert scores == (by_hand if whole else pytest.approx(by_hand, abs=1e-9))
    assert {type(score) for score in scores} == {int if whole else float}


def test_the_command_exports_the_same_scale(cli):
    model, _ = make_card_model()
    model.save("m.bayes")
    flags = ["--points", 1, "--base-odds", 3, "--whole-points"]
    printed = cli("export", "m.bayes", "--dialect", "sqlite", "--table", "t", *flags).stdout
    assert printed.strip() == model.to_sql("sqlite", "t", points=bayesdsl.Points(1, base_odds=3, whole=True))
