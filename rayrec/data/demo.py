"""A seeded, synthetic shop with something to learn: categories, bestsellers, companions, tastes and budgets."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rayrec.storage import Location

CATEGORIES = ("shoes", "coats", "bags", "hats", "lamps", "mugs", "books", "games", "tents", "bikes")
ITEMS_PER_CATEGORY = 50
NEW_PER_CATEGORY = 2  # which the item table lists, and nobody has clicked yet
GRADES = ("Basic", "Everyday", "Classic", "Premium", "Deluxe")  # by price
COLOURS, BRANDS = ("red", "blue", "green", "black", "white", "sand", "grey"), ("Alder", "Birch", "Cedar", "Damson")
LONGEST_SESSION = 12
OPENING_DAY = np.datetime64("2025-01-01T00:00:00")


def demo_shop(sessions: int = 6000, seed: int = 0) -> pa.Table:
    rng = np.random.default_rng(seed)
    size, users = len(CATEGORIES) * ITEMS_PER_CATEGORY, sessions // 4 + 1
    prices = np.round(
        np.tile(np.geomspace(5, 200, ITEMS_PER_CATEGORY), len(CATEGORIES)) * rng.uniform(0.9, 1.1, size), 2
    )
    shelves = np.arange(size) // ITEMS_PER_CATEGORY
    companions = shelves[:, None] * ITEMS_PER_CATEGORY + rng.integers(ITEMS_PER_CATEGORY, size=(size, 3))
    tastes, budgets = rng.integers(len(CATEGORIES), size=users), rng.uniform(0, ITEMS_PER_CATEGORY, users)

    user = rng.integers(users, size=sessions)
    days = np.sort(rng.uniform(0, 60, sessions))
    in_season = (days // 6).astype(int) % len(CATEGORIES)
    category = np.where(rng.random(sessions) < 0.7, tastes[user], in_season)

    def browse() -> np.ndarray:
        within_budget = rng.normal(budgets[user], 4).clip(0, ITEMS_PER_CATEGORY - 1).astype(int)
        return category * ITEMS_PER_CATEGORY + within_budget

    clicks = [browse()]
    for _ in range(LONGEST_SESSION - 1):
        moves = [companions[clicks[-1], rng.choice(3, sessions, p=[0.6, 0.3, 0.1])], browse(), clicks[0]]
        clicks.append(np.choose(rng.choice(3, sessions, p=[0.55, 0.35, 0.1]), moves))

    session, step = np.nonzero(np.arange(LONGEST_SESSION) <= rng.geometric(0.25, sessions)[:, None])
    item = np.stack(clicks, axis=1)[session, step]
    names = np.array([f"{name}-{number}" for name in CATEGORIES for number in range(1, ITEMS_PER_CATEGORY + 1)])
    return pa.table(
        {
            "session_id": session + 1,
            "user_id": np.char.add("u", user[session].astype(str)),
            "item_id": names[item],
            "timestamp": OPENING_DAY + (days[session] * 86_400 + step * 45).astype(int),
            "price": prices[item],
        }
    )


def demo_items() -> pa.Table:
    rows = []
    for category in CATEGORIES:
        for number in range(ITEMS_PER_CATEGORY + NEW_PER_CATEGORY):
            place = number if number < ITEMS_PER_CATEGORY else number * 17 % ITEMS_PER_CATEGORY  # on the shelf
            brand, grade = BRANDS[number % len(BRANDS)], GRADES[place * len(GRADES) // ITEMS_PER_CATEGORY]
            noun = category if category == "shoes" else category.removesuffix("s")
            title = f"{grade} {COLOURS[number % len(COLOURS)]} {noun} by {brand}"
            price = round(5 * 40 ** (place / (ITEMS_PER_CATEGORY - 1)), 2)
            rows.append((f"{category}-{number + 1}", title, category, brand, price))
    return pa.table(list(zip(*rows, strict=True)), names=["item_id", "title", "category", "brand", "price"])


def demo_file(storage: Location) -> Location:
    return _saved(storage / "demo-shop.csv", demo_shop)


def demo_items_file(storage: Location) -> Location:
    return _saved(storage / "demo-items.csv", demo_items)


def _saved(file: Location, make: Callable[[], pa.Table]) -> Location:
    if not file.exists():
        with file.writing() as content:
            pyarrow.csv.write_csv(make(), content)
    return file
