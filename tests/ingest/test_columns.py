"""Assignment of roles to columns."""

import pytest

from recdb.errors import InputError
from recdb.ingest.formats.tables import SAMPLE_ROWS
from tests.ingest.helpers import read_checked_events, read_rows


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("userId,movieId,rating,timestamp", "userId movieId rating timestamp"),
        ("User-ID,ISBN,Book-Rating", "User-ID ISBN Book-Rating"),
        ("reviewerName,reviewerID,asin,overall,reviewTime,unixReviewTime", "reviewerID asin overall unixReviewTime"),
        ("order_id,CUSTOMER_ID,sku,price,created_at", "CUSTOMER_ID sku created_at order_id"),
        ("id,username,user_id,business_id,stars,date", "user_id business_id stars date"),
        ("userID,artistID,weight", "userID artistID"),
        ("customer,product,qty,rate", "customer product qty"),
    ],
)
def test_recognises_usual_column_names(write_file, header, expected):
    events = read_checked_events(write_file(f"{header}\n{','.join('1' for _ in header.split(','))}\n"))
    assert list(events.statistics.columns.values()) == expected.split()


def test_tied_columns_require_option(write_file):
    path = write_file("user_id,customer_id,item\n1,2,3\n")
    with pytest.raises(InputError, match=r"user_id, customer_id, item\. Pass `user='user_id'` or `user='customer_id'`"):
        read_checked_events(path)
    assert read_rows(path, user="Customer ID") == [("2", "3")]


def test_error_lists_unknown_column_names(write_file):
    path = write_file("who,what,plays\n1,2,30\n")
    with pytest.raises(InputError, match=r"who, what, plays\. Pass `user` and `item`"):
        read_checked_events(path)
    assert read_rows(path, user="who", item=2, rating="3") == [("1", "2", 30)]


@pytest.mark.parametrize("column", ["nope", 0, 9])
def test_rejects_nonexistent_column(write_file, column):
    with pytest.raises(InputError, match=r"no column .* user, item\. Give `rating`"):
        read_checked_events(write_file("user,item\n1,2\n"), rating=column)


def test_count_is_rating_only_if_named(write_file):
    path = write_file("user,item,plays\n1,2,30\n")
    assert read_rows(path) == [("1", "2")]
    assert "(plays), pass it as `rating`" in read_checked_events(path).statistics.notes[0]
    assert read_rows(path, rating="plays") == [("1", "2", 30)]


def test_none_disables_role(write_file):
    assert read_rows(write_file("user,item,score,time\n1,2,high,long\n"), rating="none", time="none") == [("1", "2")]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("1,2", ("1", "2")),
        ("1,2,5,1700000000", ("1", "2", 5, "2023-11-14 22:13:20")),
        ("1,2,1700000000", ("1", "2", "2023-11-14 22:13:20")),
        ("1,2,1700000000,5", ("1", "2", 5, "2023-11-14 22:13:20")),
        ("ann,pear,2024-01-31 10:00:00", ("ann", "pear", "2024-01-31 10:00:00")),
        ("u1:i2", ("u1", "i2")),
    ],
)
def test_infers_roles_by_position_without_header(write_file, line, row):
    assert read_rows(write_file(f"{line}\n{line}\n")) == [row, row]


def test_many_unnamed_columns_require_options(write_file):
    path = write_file("900,1,2,5,700\n")
    with pytest.raises(InputError, match="`user`"):
        read_checked_events(path)
    assert read_rows(path, user=2, item=3, rating=4, time="none") == [("1", "2", 5)]


def test_splits_combined_id_column(write_file):
    events = read_checked_events(write_file("UserId:ItemId,Prediction\nu1:i2,6\nu2,7\n"))
    assert read_rows(events) == [("u1", "i2", 6)]
    assert events.statistics.skipped == {"no item": 1}


@pytest.mark.parametrize(
    "export",
    [
        "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Release Date\nx,4,2024-01-31,Heat,Movie,8,1995\n",
        "Date,Name,Year,Letterboxd URI,Rating\n2024-01-31,Heat,1995,x,4\n",
    ],
)
def test_as_user_reads_personal_export(write_file, export):
    events = read_checked_events(write_file(export), as_user="me")
    assert read_rows(events) == [("me", "x", 4, "2024-01-31 00:00:00")]
    assert events.titles == ["Heat"]
    with pytest.raises(InputError, match="`as_user`"):
        read_checked_events(write_file(export))


def test_reads_order_lines(write_file):
    events = read_checked_events(
        write_file(
            "StockCode,Description,Quantity,CustomerID\n"
            "A,Mug,1,17850.0\nA,damaged,2,17850.0\nA,Mug,1,12.0\nB,,1,12.0\nC,Pen,-1,12.0\nC,Pen,0,13.0\nC,Pen,1,\n"
        )
    )
    assert read_rows(events) == [("17850", "A"), ("17850", "A"), ("12", "A"), ("12", "B")]
    assert events.titles == ["Mug", None]
    assert events.statistics.skipped == {"no user": 1, "return": 2}


@pytest.mark.parametrize(
    "options",
    [{"layout": "tall"}, {"date_order": "dmy"}, {"layout": "wide", "rating": 3}, {"user": 1, "as_user": "me"}],
)
def test_rejects_invalid_options(write_file, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}"):
        read_checked_events(write_file("user,item\n1,2\n"), **options)


def test_mostly_blank_id_requires_option(write_file):
    path = write_file("Email,Lineitem name,Lineitem sku\na,Candle,\na,Napkin,\nb,Tray,T1\n")
    with pytest.raises(InputError, match=r"blank in 2 of 3 rows.*`item='Lineitem name'`"):
        read_rows(path)
    assert read_rows(path, item="Lineitem sku") == [("b", "T1")]


def test_blanks_after_sample_are_counted(write_file):
    path = write_file("user_id,email,sku\n" + "1,a,x\n" * SAMPLE_ROWS + ",b,x\n" * (SAMPLE_ROWS + 1))
    with pytest.raises(InputError, match="`user='email'`"):
        read_rows(path)


def test_few_blank_ids_get_note(write_file):
    events = read_checked_events(write_file("user_id,email,sku\n1,a,x\n2,b,x\n,c,x\n"))
    assert "`user='email'`" in events.statistics.notes[0]


def test_rejects_source_with_no_usable_row(write_file):
    with pytest.raises(InputError, match=r"user_id, is blank in 2 of 2 rows\. Nothing would be stored"):
        read_rows(write_file("user_id,sku\n,x\n,y\n"))


def test_filled_id_outranks_mostly_blank_code(write_file):
    path = write_file('Book Id,ISBN\n1,"=""011"""\n2,"="""""\n3,"="""""\n')
    assert read_rows(path, as_user="me") == [("me", "1"), ("me", "2"), ("me", "3")]
    assert read_rows(path, as_user="me", item="ISBN") == [("me", "011")]


@pytest.mark.parametrize(
    ("content", "alternative"),
    [
        ("Name,Year,Letterboxd URI\nQuay,1999,a1\nMoons,2004,a2\nQuay,1999,a3\n", "Name"),
        ("Item ID,Product Name\n1,Mug\n2,Cap\n3,Mug\n", "Product Name"),
    ],
)
def test_row_id_is_not_item(write_file, content, alternative):
    with pytest.raises(InputError, match=f"may identify the row.*`item='{alternative}'`"):
        read_rows(write_file(content), as_user="me")


@pytest.mark.parametrize(
    "content", ["Name,Year,Letterboxd URI\nDune,1984,a\nDune,2021,b\n", "name,sku\nTee,a\nTee,b\n"]
)
def test_distinct_items_may_share_name(write_file, content):
    assert read_rows(write_file(content), as_user="me") == [("me", "a"), ("me", "b")]


@pytest.mark.parametrize(
    ("content", "titles"),
    [
        ("user,asin,stars,title\n1,a,5,Lovely\n2,a,1,Broke\n", None),
        ("user,asin,title\n1,a,Mug\n2,a,Mugg\n", ["Mug"]),
        ("user,asin,title,text\n1,a,Lovely,Good.\n2,b,Broke,Bad.\n", None),
        ("user,asin,stars,title,text\n1,a,5,Five Stars,Good.\n2,a,5,Five Stars,Fine.\n3,a,1,Broke,Bad.\n", None),
        ("user,asin,stars,title,text\n1,a,5,Mug,Good.\n2,a,1,Mug,Bad.\n", ["Mug"]),
    ],
)
def test_review_headline_is_not_title(write_file, content, titles):
    assert read_checked_events(write_file(content)).titles == titles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("11,2023-04-07T10:51:09Z,214000101,0\n", "`item`"),
        ("1700000100,7,8,5\n", "`user`"),
        ("7,441,880213,1700000100\n8,441,91044,1700000200\n", "`rating='none'`"),
        ("1,10,7,5\n2,11,8,4\n", "Cannot infer"),
        ("17:\n800101,2,2004-03-16\n", "groups rows under ids"),
    ],
)
def test_implausible_positions_are_rejected(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(write_file(content))


@pytest.mark.parametrize("line", ["like,ann,pear", "ann,like,pear", "ann,pear,like"])
def test_recognises_event_types_without_header(write_file, line):
    events = read_checked_events(write_file(f"{line}\n{line.replace('like', 'view')}\n"))
    assert (read_rows(events), events.event_type_names) == ([("ann", "pear")] * 2, ["like", "view"])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("t_dat", "2024-01-31"),
        ("date_paid", "2024-01-31"),
        ("submitted,income", "45322,45000"),
        ("submitted,release_date,phone", "31 Jan 2024,1999-05-01,1700000100"),
        ("uts,utc_time", '1706659200,"31 Jan 2024, 00:00"'),
        ("date,logged", ",20240131"),
        ("day,time", "2024-01-31,00:00"),
    ],
)
def test_recognises_time_by_values(write_file, header, cells):
    assert read_rows(write_file(f"user,item,{header}\n1,2,{cells}\n")) == [("1", "2", "2024-01-31 00:00:00")]


def test_header_only_file_does_not_decide_roles(write_file):
    paths = [write_file("user,item,t_dat\n", "1.csv"), write_file("user,item,t_dat\n1,2,2024-01-31\n", "2.csv")]
    assert read_rows(paths) == [("1", "2", "2024-01-31 00:00:00")]


def test_unrelated_date_gets_note(write_file):
    events = read_checked_events(write_file("user,item,birth_date\n1,2,1990-01-31\n"))
    assert events.times is None
    assert "(birth_date), pass it as `time`" in events.statistics.notes[0]


def test_two_unfamiliar_date_columns_require_option(write_file):
    with pytest.raises(InputError, match="`time='opened'` or `time='closed'`"):
        read_rows(write_file("user,item,opened,closed\n1,2,2024-01-31,2024-02-01\n"))


def test_ignores_type_suffixes_in_header(write_file):
    assert read_rows(write_file("item_id:token\tuser_id:token\trating:float\n1\t2\t4\n")) == [("2", "1", 4)]


def test_email_outranks_display_name(write_file):
    assert read_rows(write_file("reviewer_name,reviewer_email,sku\nAnn,a@x,A\n")) == [("a@x", "A")]


def test_review_headline_is_not_the_item(write_file):
    path = write_file("email,title,body,product_handle\na@x,Great,Fits,hat\nb@x,Bad,Tore,hat\n")
    assert read_rows(path) == [("a@x", "hat"), ("b@x", "hat")]


def test_customer_id_shared_by_guests_is_an_error(write_file):
    path = write_file("customer_id,email,sku\n0,a@x,A\n0,b@x,B\n7,c@x,A\n")
    with pytest.raises(InputError, match="Pass `user='email'`"):
        read_rows(path)
    assert read_rows(path, user="customer_id")[0] == ("0", "A")
    assert read_rows(write_file("customer_id,email,sku\n0,a@x,A\n0,a@x,B\n7,c@x,A\n"))[0] == ("0", "A")


def test_opposite_sentinels_are_detected(write_file):
    with pytest.raises(InputError, match="`missing=999`"):
        read_rows(write_file("user,item,rating\n1,1,1\n1,2,5\n2,1,-999\n2,2,999\n"))
