"""Catalogues: titles, tags, availability and groups."""

import pandas as pd
import pytest

from recdb.errors import InputError
from recdb.ingest import ReadOptions, read_catalogue


def read_items(source, **options):
    catalogue = read_catalogue(source, ReadOptions(**options))
    assert catalogue.statistics.row_count == len(catalogue.item_ids) + sum(catalogue.statistics.skipped.values())
    return catalogue.item_ids, catalogue.titles, catalogue.tags, catalogue.available


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n01,"Amélie, Paris",Comedy|Romance\n2,Heat,(no genres listed)\n',
        "01::Amélie, Paris::Comedy|Romance\n2::Heat::\n",
        "SKU;Name;Tags\n01;Ame\u0301lie, Paris;Comedy, Romance, Comedy\n2;Heat;\n",
        "id\ttitle\ttags\n01\tAmélie, Paris\t['Comedy', 'Romance']\n2\tHeat\t[]\n",
        '{"id": "01", "title": "Amélie, Paris", "tags": ["Comedy", "Romance"]}\n{"id": 2, "title": "Heat"}\n',
    ],
)
def test_parses_titles_and_tags(write_file, content):
    no_tags = [] if "[]" in content or "(no genres listed)" in content else None
    assert read_items(write_file(content)) == (
        ["01", "2"],
        ["Amélie, Paris", "Heat"],
        [["Comedy", "Romance"], no_tags],
        None,
    )


def test_reads_items_from_frame():
    frame = pd.DataFrame({"id": [1.0, 2.0], "title": ["A", None], "tags": [["x, y"], None], "available": [False, None]})
    assert read_items(frame) == (["1", "2"], ["A", None], [["x, y"], None], [False, None])


def test_comma_is_not_always_a_tag_delimiter(write_file):
    assert read_items(write_file("id;category\n1;Home, Garden\n"))[2] == [["Home, Garden"]]
    assert read_items(write_file("id;tags\n1;Home, Garden\n2;Home, Garden|Tools\n"))[2][0] == ["Home, Garden"]


def test_last_row_of_item_wins(write_file):
    assert read_items(write_file("id,title\n1,Old\n2,Other\n,Nobody\n1,New\n")) == (
        ["1", "2"],
        ["New", "Other"],
        None,
        None,
    )


def test_parses_availability(write_file):
    path = write_file("id,in stock\n1,Yes\n2,f\n3,12\n4,0\n5,Out of stock\n6,\n")
    assert read_items(path)[3] == [True, False, True, False, False, None]


@pytest.mark.parametrize("line", ["2,A,x,maybe", "2,A\0,x,1", f"2,A,{'x' * 1001},1"], ids=["available", "title", "tag"])
def test_invalid_item_is_reported_or_skipped(write_file, line):
    path = write_file(f"id,title,tags,available\n1,A,x,1\n{line}\n")
    with pytest.raises(InputError, match="line 3"):
        read_items(path)
    assert read_items(path, skip_invalid=True)[0] == ["1"]


def test_catalogue_requires_id_column(write_file):
    with pytest.raises(InputError, match=r"ref, label\. Pass `item`"):
        read_items(write_file("ref,label\n1,A\n"))


def test_filled_columns_outrank_blank_ones(write_file):
    path = write_file("Handle,Title,Tags,Categories,Variant SKU\ncap,Cap,,Hats,\ncap,,,,\ntee,Tee,,Shirts,\n")
    assert read_items(path) == (["cap", "tee"], ["Cap", "Tee"], [["Hats"], ["Shirts"]], None)


@pytest.mark.parametrize(
    ("content", "alternative"),
    [("Handle,Title,SKU\ncap,Cap,C1\ntee,Tee,\nmug,Mug,\n", "Handle"), ("Title,SKU\nCap,\nTee,\n", "Title")],
)
def test_mostly_blank_id_names_alternative(write_file, content, alternative):
    with pytest.raises(InputError, match=f"SKU, is blank in 2 of .*`item='{alternative}'`"):
        read_items(write_file(content))


def test_rare_nested_code_is_not_id(write_file):
    path = write_file('{"parent_asin": "a", "details": {"UPC": "1"}}\n{"parent_asin": "b", "details": {}}\n')
    assert read_items(path)[0] == ["a", "b"]


def test_variants_inherit_from_first_row_of_product(write_file, small_batches):
    images = "sock,,,,\n" * 100
    content = (
        f'Handle,Title,Tags,Status,Variant SKU\nsock,Sock,"wool, warm",draft,S\n{images}sock,,,,M\nmug,Mug,,active,U\n'
    )
    catalogue = read_catalogue(write_file(content), ReadOptions())
    assert (catalogue.item_ids, catalogue.group_ids) == (["S", "M", "U"], ["sock", "sock", "mug"])
    assert (catalogue.titles, catalogue.available) == (["Sock", "Sock", "Mug"], [False, False, True])
    assert catalogue.tags == [["wool", "warm"], ["wool", "warm"], None]
    assert catalogue.statistics.skipped == {"continuation row": 100}


def test_parent_column_groups_product_with_its_variants(write_file):
    path = write_file("ID,Name,Categories,Parent\n45,Tee - Red,,id:44\n44,Tee,Shirts,\n46,Cap,Hats,0\n")
    catalogue = read_catalogue(path, ReadOptions())
    assert (catalogue.group_ids, catalogue.tags) == (["44", "44", None], [["Shirts"], ["Shirts"], ["Hats"]])
    assert read_catalogue(path, ReadOptions(group="none")).group_ids is None


def test_group_id_does_not_refer_to_items(write_file):
    catalogue = read_catalogue(write_file("id,title,group_id\n1,A,\n2,B,1\n3,C,0\n"), ReadOptions())
    assert catalogue.group_ids == [None, "1", "0"]


def test_blank_cell_does_not_erase_earlier_value(write_file):
    path = write_file("sku,store,name,categories,is_in_stock\nMAT,,Mat,Gear,0\nMAT,de,,,\n")
    assert read_items(path) == (["MAT"], ["Mat"], [["Gear"]], [False])


def test_every_availability_column_must_hold(write_file):
    path = write_file("ID,Published,In stock?\n1,1,1\n2,1,0\n3,-1,1\n4,,1\n5,,\n")
    assert read_items(path)[3] == [True, False, False, True, None]
    assert read_items(path, available="Published")[3] == [True, True, False, None, None]


def test_publication_date_is_not_availability(write_file):
    assert read_items(write_file("id,published,status\n1,2020-01-31,Released\n"))[3] is None


@pytest.mark.parametrize(
    "cell",
    [
        '[{"id": 18, "name": "Art & Craft"}, {"id": 80, "name": "Sale"}]',
        "[{'id': 18, 'name': 'Art & Craft'}, {'id': 80, 'name': 'Sale'}]",
        '{"/m/01": "Art & Craft", "/m/02": "Sale"}',
        "[['Art & Craft', 'Sale']]",
        '{"Art & Craft",Sale}',
        "Art &amp; Craft, Sale",
        "Art &#38; Craft;Sale",
    ],
)
def test_parses_structured_and_escaped_tags(cell):
    assert read_items(pd.DataFrame({"id": [1], "tags": [cell]}))[2] == [["Art & Craft", "Sale"]]


def test_parses_json_objects_as_tags(write_file):
    path = write_file('{"id": 1, "genres": [{"id": 18, "name": "Café"}]}\n{"id": 2, "genres": []}\n')
    assert read_items(path)[2] == [["Café"], []]


def test_decodes_only_complete_entities_in_titles(write_file):
    path = write_file("id,name\n1,Night&#039;s Salt &amp; Pepper\n2,Cut&copy\n")
    assert read_items(path)[1] == ["Night's Salt & Pepper", "Cut&copy"]


def test_token_sequence_is_split_on_spaces(write_file):
    path = write_file("item_id:token\tmovie_title:token_seq\tgenre:token_seq\n1\tNorth Quay\tCrime Drama\n")
    assert read_items(path) == (["1"], ["North Quay"], [["Crime", "Drama"]], None)


@pytest.mark.parametrize(("name", "expected"), [("status", [True, False]), ("in_stock", [True, True])])
def test_number_is_a_code_in_a_status_and_otherwise_a_count(write_file, name, expected):
    assert read_items(write_file(f"sku,{name}\nA,1\nB,2\n"))[3] == expected


def test_unknown_status_among_known_ones_is_an_error(write_file):
    with pytest.raises(InputError, match="line 4: 'embargoed' is not an availability"):
        read_items(write_file("sku,status\nA,active\nB,draft\nC,embargoed\n"))
