"""Print new_loans.csv: the year after loans.csv, with higher debts and an age group. It is synthetic too."""

import csv
import random
import runpy
import sys
from pathlib import Path

loans = runpy.run_path(str(Path(__file__).with_name("make_loans.py")))
draw = random.Random(1)
out = csv.writer(sys.stdout, lineterminator="\n")
out.writerow([*loans["COLUMNS"], "age_group"])
for loan in loans["draw_loans"](draw, 2025, borrowing=1.4):
    applied, since = loan[:2]
    is_new_customer = (applied.date() - since).days < 365
    out.writerow([*loan, "under 30" if draw.random() < (0.8 if is_new_customer else 0.1) else "30 or over"])
