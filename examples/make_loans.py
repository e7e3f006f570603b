"""Print loans.csv, a synthetic table: no row describes a real person."""

import csv
import datetime as dt
import random
import sys

APPLICATION = ["applied_at", "customer_since", "debt", "yearly income", "score", "channel", "purposes"]
PURPOSES = ["car", "home", "study", "travel", "debts", "wedding"]
COLUMNS = [*APPLICATION, "paid_early", "paid_on_time", "paid_late", "defaulted"]
NO_SCORE = -1


def draw_loans(draw, year, borrowing=1):
    """Yield a year's loans, with every debt multiplied by `borrowing`."""
    for _ in range(400):
        defaults = draw.random() < 0.3
        hour = draw.choice([0, 1, 2, 22, 23] if draw.random() < (0.4 if defaults else 0.1) else range(8, 22))
        applied = dt.datetime(year, 1, 1, hour) + dt.timedelta(
            draw.randrange(366), minutes=draw.randrange(60)
        )
        since = applied.date() - dt.timedelta(round(draw.lognormvariate(6 if defaults else 6.7, 0.8)))
        income = round(draw.lognormvariate(10.4 if defaults else 10.6, 0.4), -2)
        purposes = draw.choices(PURPOSES, [2, 1, 1, 3, 5, 2] if defaults else [4, 5, 3, 1, 1, 1], k=3)
        payments = draw.choices(range(3), [1, 7, 2] if defaults else [2, 7, 1], k=draw.randint(4, 12))
        yield [
            applied,
            since,
            round(borrowing * income * draw.lognormvariate(-0.8 if defaults else -1.4, 0.6)),
            round(income),
            NO_SCORE if draw.random() < 0.1 else round(draw.gauss(630 if defaults else 680, 60)),
            *draw.choices(["branch", "web", "phone", ""], [2, 5, 1, 2] if defaults else [4, 4, 1, 1]),
            ";".join(dict.fromkeys(purposes)),
            *map(payments.count, range(3)),
            "yes" if defaults else "no",
        ]


if __name__ == "__main__":
    csv.writer(sys.stdout, lineterminator="\n").writerows([COLUMNS, *draw_loans(random.Random(0), 2024)])
