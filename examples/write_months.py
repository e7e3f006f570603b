"""Write the folder months/, of synthetic customers of an energy firm. No row describes a real person."""

import csv
import math
import random
from pathlib import Path

PLEASED = ["thanks for the quick help", "please send my invoice", "new meter reading"]
UPSET = ["the bill is too high", "charged twice again", "how do I cancel"]
HEADER = ["customer_id", "tariff", "town", "usage", "fee", "last_ticket", "churned"]
# This customer asks to be erased. Nobody else has that town, or writes of a parrot.
ERASED = ["C9999", "fixed", "Farhaven", 410, "30.00", "my parrot bit the meter reader", "yes"]

draw = random.Random(0)


def draw_customer(number, month, fee):
    """One row. Usage is highest in winter."""
    leaves = draw.random() < 0.3
    return [
        f"C{number:04}",
        draw.choices(["fixed", "variable", "green"], [2, 6, 2] if leaves else [5, 3, 2])[0],
        draw.choice(["Northgate", "Southgate", "Eastgate"]),
        round(draw.gauss(300 + 50 * math.cos(math.pi * (month - 1) / 6) + 30 * leaves, 60)),
        f"{draw.gauss(fee + 3 * leaves, 4):.2f}",
        draw.choice(UPSET if draw.random() < (0.6 if leaves else 0.15) else PLEASED),
        "yes" if leaves else "no",
    ]


def write(name, rows):
    with Path("months", f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([HEADER, *rows])


Path("months").mkdir(exist_ok=True)
write("last_year", [draw_customer(number, number % 12 + 1, 28) for number in range(1200)])
for month in range(1, 13):
    # Fees rise in September.
    rows = [
        draw_customer(1200 + 400 * month + number, month, 28 if month < 9 else 32) for number in range(400)
    ]
    write(f"{month:02}", [*rows, ERASED] if month == 3 else rows)
write("erase", [ERASED])
print("wrote last_year.csv, 01.csv to 12.csv and erase.csv in months/")
