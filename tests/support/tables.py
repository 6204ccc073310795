"""Made-up tables with the untidiness of real ones."""

import numpy as np
import pandas as pd


def houses(count=300, seed=0):
    """An Id, 36 numbers and 43 texts, some of each with gaps, and a price in dollars."""
    random = np.random.default_rng(seed)
    sizes = random.normal(size=(count, 36))
    columns = {"Id": np.arange(1, count + 1)}
    columns |= {f"Size{at}": np.round(1500 + 400 * sizes[:, at], 1) for at in range(36)}
    grades = random.integers(0, 3, (count, 43))
    columns |= {f"Grade{at}": np.array(["Ex", "Gd", "Po"])[grades[:, at]] for at in range(43)}
    frame = pd.DataFrame(columns)
    worth = 40_000 * sizes[:, 0] + 25_000 * sizes[:, 1] - 30_000 * grades[:, 0]
    frame["SalePrice"] = np.round(250_000 + worth + random.normal(0, 9000, count))
    for name in ("Size1", "Size7", "Grade5"):
        frame[name] = frame[name].mask(random.random(count) < 0.1)
    return frame


def passengers(count=120, seed=0):
    """Names with commas and quotes, tickets that are mostly numbers, and a sparse cabin."""
    random = np.random.default_rng(seed)
    is_woman, rank = random.random(count) < 0.4, random.integers(1, 4, count)
    tickets = [f"{'PC ' * (at % 3 == 0)}{random.integers(1e5)}" for at in range(count)]
    return pd.DataFrame(
        {
            "PassengerId": random.permutation(5 * count)[:count],
            "Survived": ((is_woman | (rank == 1)) ^ (random.random(count) < 0.05)).astype(int),
            "Pclass": rank,
            "Name": [f'Name{at}, Mx. "Nick"' for at in range(count)],
            "Sex": np.where(is_woman, "female", "male"),
            "Age": np.where(random.random(count) < 0.2, np.nan, random.integers(1, 70, count)),
            "Children": random.choice(["0", "1", "2", "3+"], count),
            "Ticket": tickets,
            "Fare": np.round(random.uniform(5, 2500, count), 2),
            "Alone": random.random(count) < 0.5,
            "Booked": random.choice(pd.date_range("1912-01-01", periods=90), count),
            "Port": random.choice(["C", "Q", "S", None], count),
        }
    )
