import pandas as pd
import pytest

from tests.helpers import simulate_shop


@pytest.fixture
def shop(db):
    """`db` with typed events, built. Items below i060 are variants in groups of three, and each item has tags."""
    numbers = range(143)
    catalogue = {
        "item_id": [f"i{number:03}" for number in numbers],
        "title": [f"Product {number}" for number in numbers],
        "tags": [f"Aisle{number % 4}" + "|Sale" * (number % 5 == 0) for number in numbers],
        "group_id": [f"g{number // 3}" if number < 60 else None for number in numbers],
    }
    db.ingest_items(pd.DataFrame(catalogue))
    db.ingest(simulate_shop(300))
    return db
