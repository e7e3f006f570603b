"""Create shop.db, a synthetic SQLite database: no row describes a real person.

Customers who are about to leave order less and open more tickets in their last months. Orders go on after
each snapshot, as in a live database, so a join that ignored time would see who stayed.
"""

import datetime as dt
import random
import sqlite3
import sys
from pathlib import Path

SCHEMA = """
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, plan TEXT, snapshot DATE, churned TEXT);
CREATE TABLE orders (customer_id INTEGER, created_at DATE, amount REAL);
CREATE TABLE tickets (customer_id INTEGER, created_at DATE, topic TEXT);
CREATE VIEW spring AS SELECT * FROM customers WHERE snapshot = '2024-04-01';
CREATE VIEW summer AS SELECT * FROM customers WHERE snapshot = '2024-08-01';
CREATE VIEW today AS SELECT * FROM customers WHERE churned IS NULL;
"""
FIRST_DAY, LAST_DAY = dt.date(2023, 1, 1), dt.date(2024, 12, 31)
# Who left after the last snapshot is not yet known.
SNAPSHOTS = [dt.date(2024, 4, 1), dt.date(2024, 4, 1), dt.date(2024, 8, 1), LAST_DAY]

if Path("shop.db").exists():
    sys.exit("shop.db exists already; delete it first")
draw, shop = random.Random(0), sqlite3.connect("shop.db")
shop.executescript(SCHEMA)
for customer in range(1, 1201):
    snapshot, leaves, appetite = SNAPSHOTS[customer % 4], draw.random() < 0.3, draw.uniform(0.1, 0.4)
    plan = "free" if draw.random() < (0.55 if leaves else 0.45) else "paid"
    churned = None if snapshot == LAST_DAY else "yes" if leaves else "no"
    shop.execute("INSERT INTO customers VALUES (?, ?, ?, ?)", (customer, plan, str(snapshot), churned))
    for days in range(draw.randrange(7), ((snapshot if leaves else LAST_DAY) - FIRST_DAY).days, 7):
        day = FIRST_DAY + dt.timedelta(days)
        is_fading = leaves and (snapshot - day).days <= 90
        if draw.random() < appetite * (0.3 if is_fading else 1):
            amount = round(draw.lognormvariate(3.5, 0.5), 2)
            shop.execute("INSERT INTO orders VALUES (?, ?, ?)", (customer, str(day), amount))
        if draw.random() < (0.08 if is_fading else 0.02):
            topic = draw.choice(["billing", "delivery", "question"] + ["billing"] * 3 * is_fading)
            shop.execute("INSERT INTO tickets VALUES (?, ?, ?)", (customer, str(day), topic))
shop.commit()
for table in ("customers", "orders", "tickets"):
    print(table, *shop.execute(f"SELECT count(*) FROM {table}").fetchone())
shop.close()
