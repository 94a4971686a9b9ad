"""A storefront on recdb's Python API. storefront.js has the same pages in SQL, and README.md lists the commands."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import psycopg

import recdb

PAGE_SIZE = 3

type Page = dict[str, Sequence[recdb.Recommendation | recdb.Neighbour | recdb.ScoredItem]]


@dataclass
class Storefront:
    db: recdb.Database
    connection: psycopg.Connection  # for the shop's own tables

    def show_home(self, user: str, page_number: str = "1") -> Page:
        return {
            "For you": self.db.recommend(user, PAGE_SIZE, skip=(int(page_number) - 1) * PAGE_SIZE),
            **self.show_trending(),
        }

    def show_product(self, user: str, product: str) -> Page:
        self.record_event(user, product, "view")
        return {
            "Bought together": self.db.get_bought_together(product, PAGE_SIZE),
            "Similar": self.db.similar(product, PAGE_SIZE),
        }

    def show_cart(self, user: str, *products: str) -> Page:
        return {
            "Bought together": self.db.get_bought_together(products, PAGE_SIZE),
            "You may also like": self.db.recommend(user, PAGE_SIZE, items=products),
        }

    def show_reorder(self, user: str) -> Page:
        return {"Buy again": self.db.get_repeat_items(user, PAGE_SIZE)}

    def show_trending(self, days: str = "7", department: str | None = None) -> Page:
        return {"Trending": self.db.get_trending_items(PAGE_SIZE, int(days), tags=department)}

    def place_order(self, customer: str, *products: str) -> None:
        with self.connection.transaction():
            [(order_id, ordered_at)] = self.connection.execute(
                "INSERT INTO orders (customer_id) VALUES (%s) RETURNING id, ordered_at", (customer,)
            )
            self.connection.execute(
                "INSERT INTO order_lines SELECT %s, unnest(%s::integer[])", (order_id, list(products))
            )
        # These commit separately. With the order's id and time, nightly.sh matches them, and adds any that were lost.
        for product in products:
            self.db.record_event(customer, product, "purchase", at=ordered_at, order=order_id)

    def add_product(self, product: str, name: str, department: str) -> None:
        self.connection.execute(
            "INSERT INTO products (id, name, department) VALUES (%s, %s, %s)", (product, name, department)
        )
        self.db.ingest_items(pd.DataFrame({"item_id": [product], "title": [name], "tags": [[department]]}))

    def log_in(self, visitor: str, customer: str) -> None:
        self.db.merge_users(source=visitor, target=customer)

    def dismiss_product(self, user: str, product: str) -> None:
        self.record_event(user, product, "not_interested")

    def record_event(self, user: str, product: str, event_type: str) -> None:
        # An event creates an unknown item, which would then be recommended.
        if not self.db.titles([product]):
            raise LookupError(f"Unknown product: {product}")
        self.db.record_event(user, product, event_type)


COMMANDS = {
    "home": Storefront.show_home,
    "product": Storefront.show_product,
    "cart": Storefront.show_cart,
    "reorder": Storefront.show_reorder,
    "trending": Storefront.show_trending,
    "checkout": Storefront.place_order,
    "add-product": Storefront.add_product,
    "login": Storefront.log_in,
    "not-interested": Storefront.dismiss_product,
}


def main(command: str = "", *arguments: str) -> None:
    if command not in COMMANDS:
        sys.exit(f"Usage: storefront.py {'|'.join(COMMANDS)} [ARGUMENT...]")
    # A server opens these once, and keeps them for all requests.
    with recdb.connect() as db, psycopg.connect(os.environ["RECDB_URL"], autocommit=True) as connection:
        page = COMMANDS[command](Storefront(db, connection), *arguments) or {}
    for heading, rows in page.items():
        print(f"{heading}: {' | '.join(row.title or row.item_id for row in rows)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
