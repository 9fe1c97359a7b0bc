"""A pandas script. The line marked as the cause takes most of its time."""

import numpy as np
import pandas as pd

ROWS = 250_000


def load():
    random = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "shop": random.integers(0, 500, ROWS),
            "price": random.normal(20, 5, ROWS),
            "count": random.integers(1, 9, ROWS),
        }
    )


def add_totals(orders):
    orders["total"] = orders.apply(lambda row: row["price"] * row["count"], axis=1)  # the cause


def summarise(orders):
    for _ in range(10):
        np.sort(np.abs(orders["price"].to_numpy() - 20))
    return orders.groupby("shop")["total"].sum()


def main():
    orders = load()
    add_totals(orders)
    print(len(summarise(orders)))


main()
