"""The storefronts in examples/shop, run as its README describes. Both must give the same pages."""

import os
import re
import shutil
import subprocess
from functools import partial

import pytest
from sqlalchemy import make_url

import recdb
from examples.shop import storefront
from tests.conftest import Store, skip_or_fail
from tests.helpers import ROOT, get_search_path

SHOP_DIRECTORY = ROOT / "examples" / "shop"
MUGS = {"Red mug", "Blue mug", "White mug"}
# Quotes, and the placeholders of both drivers.
VISITOR, NEW_PRODUCT_NAME = "o'brien; -- $1 %s", 'Nan\'s "100%" glass teapot'


def run_nightly_job():
    environment = os.environ | {"PATH": get_search_path()}
    subprocess.run(["./nightly.sh"], env=environment, cwd=SHOP_DIRECTORY, check=True, timeout=600)


def parse_page(output):
    lines = (line.split(": ", 1) for line in output.splitlines())
    return {heading: titles.split(" | ") if titles else [] for heading, titles in lines}


@pytest.fixture
def shop(postgres_url, monkeypatch):
    """A Store for the owner of the shop's database, after the first nightly job."""
    monkeypatch.setenv("RECDB_URL", postgres_url)
    store = Store(postgres_url)
    for name in ("shop.sql", "simulate.sql"):
        store.execute((SHOP_DIRECTORY / name).read_text())
    run_nightly_job()
    return store


@pytest.fixture
def run_python(shop, capsys):
    """A function that runs a command of storefront.py, and returns the titles under each heading."""

    def run_command(*arguments):
        capsys.readouterr()
        storefront.main(*map(str, arguments))
        return parse_page(capsys.readouterr().out)

    return run_command


@pytest.fixture(scope="session")
def node_path():
    if not (path := shutil.which("node")):
        skip_or_fail("The Node storefront was skipped: install Node.js 26 or later.")
    version = subprocess.check_output([path, "--print", "process.versions.node"], text=True).strip()
    if int(version.split(".")[0]) < 26:
        skip_or_fail(f"The Node storefront was skipped: it needs Node.js 26 or later, got {version}.")
    if not (SHOP_DIRECTORY / "node_modules" / "pg").is_dir():
        skip_or_fail("The Node storefront was skipped: run `npm install` in examples/shop.")
    return path


@pytest.fixture
def sql_app_url(shop, postgres_server):
    """The URL of a role with the grants that docs/production.md gives sql_app, and those of the example's README."""
    url = make_url(shop.address)
    roles = {name: f"{url.database}_{name}" for name in ("sql_app", "python_app")}
    grants = re.search(r"```pgsql\n(GRANT .*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL)[1]
    admin = Store(postgres_server)
    for role in roles.values():
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT {role} TO CURRENT_USER")
    shop.execute(re.sub("|".join(roles), lambda match: roles[match[0]], grants))
    shop.execute(f"GRANT SELECT, INSERT ON products, orders, order_lines TO {roles['sql_app']}")
    yield url.set(username=roles["sql_app"]).render_as_string(hide_password=False)
    shop.execute("DROP OWNED BY CURRENT_USER CASCADE")  # A role that has privileges cannot be dropped.
    admin.execute(f"DROP ROLE {', '.join(roles.values())}")


@pytest.fixture
def run_node(node_path, sql_app_url):
    """As `run_python`, for storefront.js. A failure raises RuntimeError with the standard error."""

    def run_command(*arguments):
        command = [node_path, SHOP_DIRECTORY / "storefront.js", *map(str, arguments)]
        environment = os.environ | {"RECDB_URL": sql_app_url}
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        if process.returncode:
            raise RuntimeError(process.stderr)
        return parse_page(process.stdout)

    return run_command


@pytest.fixture(params=["python", "node"])
def run_storefront(request):
    return request.getfixturevalue(f"run_{request.param}")


def test_pages_show_the_patterns_of_the_simulated_orders(run_storefront):
    assert run_storefront("trending")["Trending"][0] == "Hot chocolate"
    assert run_storefront("trending", 30, "tea")["Trending"][:2] == ["Green tea", "Honey"]
    assert set(run_storefront("reorder", 3)["Buy again"][:2]) == {"Coffee beans", "Filter papers"}
    assert run_storefront("reorder", "nobody") == {"Buy again": []}
    assert run_storefront("home", "nobody")["For you"][0] == "Hot chocolate"

    page = run_storefront("product", "visitor-1", 13)
    assert page["Bought together"][0] == page["Similar"][0] == "Strainer"
    assert set(page["Bought together"]) == {"Strainer", "Green tea", "Honey"}

    page = run_storefront("cart", "visitor-2", 3, 21)
    assert set(page["Bought together"][:2]) == set(page["You may also like"][:2]) == {"Scales", "Yeast"}
    assert not MUGS & set(run_storefront("cart", "visitor-2", 7)["Bought together"])

    # The pages hold each product once: 23 items, without postage and two of the mugs.
    titles = [
        title for page_number in range(1, 8) for title in run_storefront("home", "nobody", page_number)["For you"]
    ]
    assert len(titles) == len(set(titles)) == 20
    assert len(MUGS & set(titles)) == 1
    assert "Postage" not in titles


def test_writes_change_the_pages_and_survive_the_nightly_job(run_storefront, shop):
    def get_recommended_titles(user):
        return run_storefront("home", user)["For you"]

    read_events = partial(shop.execute, "SELECT item_id, event_type FROM recdb.events WHERE user_id = ? ORDER BY 1, 2")
    assert "Strainer" not in get_recommended_titles(VISITOR)
    run_storefront("product", VISITOR, 13)
    assert read_events(VISITOR) == [("13", "view")]
    assert "Strainer" in (visitor_titles := get_recommended_titles(VISITOR))

    run_storefront("login", VISITOR, 2000)
    assert get_recommended_titles(2000) == visitor_titles
    assert read_events(VISITOR) == []

    run_storefront("not-interested", 2000, 14)
    assert "Strainer" not in get_recommended_titles(2000)

    run_storefront("checkout", 2000, 21, 23)
    assert run_storefront("reorder", 2000) == {"Buy again": ["Flour", "Proving basket"]}
    assert "Yeast" in (titles := get_recommended_titles(2000))
    assert not {"Flour", "Proving basket"} & set(titles)

    run_storefront("add-product", 17, NEW_PRODUCT_NAME, "tea")
    with recdb.connect() as db:
        db.refresh()
    assert run_storefront("product", "visitor-1", 17)["Similar"][0] == "Teapot"
    assert NEW_PRODUCT_NAME in get_recommended_titles("visitor-1")

    for command in ("product", "not-interested"):
        with pytest.raises((LookupError, RuntimeError), match="Unknown product: 777"):
            run_storefront(command, 2000, 777)
    assert shop.execute("SELECT item_id FROM recdb.items WHERE item_id = '777'") == []

    shop.execute("DELETE FROM order_lines USING orders WHERE id = order_id AND customer_id = 2000 AND product_id = 23")
    shop.execute("UPDATE products SET in_stock = false WHERE name = 'Yeast'")
    run_nightly_job()
    assert read_events("2000") == [("13", "view"), ("14", "not_interested"), ("21", "purchase")]
    assert run_storefront("reorder", 2000) == {"Buy again": ["Flour"]}
    assert not any("Yeast" in titles for titles in run_storefront("cart", 2000, 21).values())


def test_both_storefronts_give_the_same_pages(run_node, run_python):
    commands = [
        *(("home", user, page_number) for user in (3, 4, 5, "nobody") for page_number in (1, 2)),
        *(("product", 6, product) for product in (1, 5, 7, 15, 25, 31)),
        *(("cart", 6, *products) for products in ([7], [1, 2], [1, 2, 3, 4, 5], [8, 11, 21])),
        *(("reorder", user) for user in (3, 4, 5, 6)),
        *(("trending", days, *department) for days in (1, 7, 30) for department in ([], ["coffee"])),
    ]
    for command in commands:
        page = run_node(*command)
        assert page == run_python(*command), command
        assert all(page.values()), command
