"""Print customers.csv, a synthetic table: no row describes a real person."""

import csv
import random
import sys

PLEASED = [
    "thanks for the quick help",
    "how do I add a user",
    "the new dashboard is great",
    "please send my invoice",
]
UPSET = ["the app is not working", "I want a refund", "charged twice again", "too expensive, how do I cancel"]
NEUTRAL = ["", "password reset", "question about my plan", "change my address"]
OPENINGS = ["", "", "hello,", "hi team,", "good morning,", "quick note:", "following up:"]
FEES = {"basic": 12, "plus": 29, "team": 68}

draw = random.Random(0)
out = csv.writer(sys.stdout, lineterminator="\n")
out.writerow(["customer_id", "plan", "autopay", "monthly_fee", "support_calls", "last_ticket", "churned"])
for number in range(1, 601):
    leaves = draw.random() < 0.3
    (plan,) = draw.choices(list(FEES), [6, 3, 1] if leaves else [3, 4, 3])
    (mood,) = draw.choices([PLEASED, NEUTRAL, UPSET], [1, 4, 5] if leaves else [5, 4, 1])
    out.writerow(
        [
            f"C{number:04}",
            plan,
            "yes" if draw.random() < (0.35 if leaves else 0.75) else "no",
            f"{FEES[plan] * draw.lognormvariate(0.1 * leaves, 0.15):.2f}",
            sum(draw.random() < (0.25 if leaves else 0.1) for _ in range(10)),
            " ".join(filter(None, [draw.choice(OPENINGS), draw.choice(mood), draw.choice(NEUTRAL)])),
            "yes" if leaves else "no",
        ]
    )
