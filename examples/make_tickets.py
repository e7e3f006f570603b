"""Print tickets.csv, a synthetic table: no row describes a real person."""

import csv
import datetime as dt
import random
import sys

TOPICS = {
    "billing": [
        "I was charged twice",
        "please resend the invoice",
        "the refund has not come",
        "card declined",
    ],
    "technical": [
        "the app crashes on start",
        "sync is stuck",
        "error when I upload",
        "the page will not load",
    ],
    "account": ["I cannot log in", "change my email address", "add a user to the team", "reset my password"],
    "shipping": ["where is my parcel", "the box came damaged", "wrong delivery address", "the order is late"],
}
VAGUE = ["something is wrong", "please call me", "same problem as before", "this is urgent", "any news"]
CHANNELS = {"billing": [6, 2, 2], "technical": [2, 7, 1], "account": [3, 4, 3], "shipping": [3, 1, 6]}

draw = random.Random(0)


def mistyped(word):
    at = draw.randrange(len(word))
    return word[:at] + word[at + 1 :] if len(word) > 4 and draw.random() < 0.15 else word


out = csv.writer(sys.stdout, lineterminator="\n")
out.writerow(["ticket", "opened", "customer", "channel", "message", "team"])
for number in range(1, 601):
    (team,) = draw.choices(list(TOPICS), [4, 3, 2, 1])
    parts = [draw.choice(TOPICS[team] if draw.random() < 0.8 else VAGUE)]
    if draw.random() < 0.4:
        parts.append(draw.choice(draw.choice([VAGUE, *TOPICS.values()])))
    draw.shuffle(parts)
    out.writerow(
        [
            f"T{number:04}",
            dt.date(2024, 1, 1) + dt.timedelta(number * 3 // 10),
            f"C{draw.randrange(150):03}",
            *draw.choices(["email", "chat", "phone"], CHANNELS[team]),
            " ".join(map(mistyped, " and ".join(parts).split())),
            team,
        ]
    )
