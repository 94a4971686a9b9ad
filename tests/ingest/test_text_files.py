"""Delimited text: delimiters, encodings, preambles and invalid rows."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from recdb.errors import InputError
from recdb.ingest import ReadOptions, read_events
from recdb.ingest.formats import text
from tests.ingest.helpers import read_checked_events, read_rows

HEADER = "user,item,rating\n"
BODY = "José,007,4.5\nNA,8,3\n3,8,0\n"
CLEAN = HEADER + BODY
ROWS = [("José", "007", 4.5), ("NA", "8", 3), ("3", "8", 0)]

VARIANTS = {
    "clean": CLEAN,
    "no header": BODY,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("4.5", '"4,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": BODY.replace(",", "::"),
    "spaces": BODY.replace(",", " "),
    "aligned with spaces": "  user  item  rating\n  José   007     4.5 \n    NA     8       3\n     3     8       0\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces around quotes": 'user, item, rating\n"José" , "007", 4.5\n "NA", "8" , 3\n3, 8, 0\n',
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "title": "Ratings by user, item and date\n\n" + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "title, no header": "Our ratings\n" + BODY,
    "export details": "User:,admin\nDate:,2024-01-31\n\n" + CLEAN,
    "export details, no header": "Source,shop\nVersion,2\n\n" + BODY,
    "comment": "# exported on Monday, 31 January\n" + BODY,
    "header as a comment": "# " + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas in the rows only": HEADER + BODY.replace("\n", ",\n"),
    "trailing comma in the header only": "user,item,rating,\n" + BODY,
    "empty rows": CLEAN.replace("NA,", "\n   \n,,\nNA,") + "\n\n",
    "totals": CLEAN + "Total,23,7.5",
    "concatenated files": CLEAN.replace("NA,", HEADER + "NA,"),
    "pandas index": ",user,item,rating\n0,José,007,4.5\n1,NA,8,3\n2,3,8,0\n",
    "other order": "Stars,Product ID,Customer-ID\n4.5,007,José\n3,8,NA\n0,8,3\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_same_rows(write_file, variant):
    assert read_rows(write_file(VARIANTS[variant])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_detects_encoding_in_late_chunk(write_file, small_batches, encoding):
    assert read_rows(write_file((HEADER + "1,2,3\n" * 500 + "Zoë,2,3\n").encode(encoding)))[-1] == ("Zoë", "2", 3)


def test_encoding_option_overrides_detection(write_file):
    path = write_file("user,item\nЮля,1\n".encode("cp1251"))
    assert "`encoding`" in read_checked_events(path).statistics.notes[0]
    assert read_rows(path, encoding="cp1251") == [("Юля", "1")]
    with pytest.raises(InputError, match="must be a codec"):
        read_checked_events(path, encoding="base64")


def test_invalid_byte_in_utf8_is_located(write_file):
    path = write_file("user,item\n1,Amélie\n".encode() + b"2,caf\xe9\n")
    with pytest.raises(InputError, match="line 3: byte 0xe9"):
        read_checked_events(path)


def test_error_names_line_of_undecodable_byte(write_file, small_batches):
    with pytest.raises(InputError, match="line 105: byte 0xe9"):
        read_checked_events(write_file((CLEAN + "1,2,3\n" * 100).encode() + b"\xe9,2,3\n"))


def test_unbalanced_quotes_are_literal(write_file):
    path = write_file('user,item\n1,"Weird Al" Yankovic\n2,"open\n3,plain\n4,"a, b"\n5,12" vinyl\n6,"last\n')
    items = ['"Weird Al" Yankovic', '"open', "plain", "a, b", '12" vinyl', '"last']
    assert [item for _, item in read_rows(path)] == items


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=40)
@given(st.lists(st.text('ab ,"\né', min_size=1, max_size=30).filter(str.strip), min_size=1, max_size=40))
def test_standard_csv_round_trips(write_file, small_batches, items):
    content = io.StringIO()
    csv.writer(content).writerows([("user", "item"), *enumerate(items)])
    assert read_rows(write_file(content.getvalue())) == [(str(user), item.strip()) for user, item in enumerate(items)]


@pytest.mark.parametrize(
    ("line", "message", "reason"),
    [
        ("1,2,good", "'good' is not a valid rating", "invalid rating"),
        ("1,2,NaN", "'NaN' is not a valid rating", "invalid rating"),
        ("1,2,-inf", "'-inf' is not a valid rating", "invalid rating"),
        ("1,2,1e300", "'1e300' is not a valid rating", "invalid rating"),
        ("1,2", "'1,2' has 2 field", "malformed row"),
        ("1,2,3,4", "'1,2,3,4' has 4 field", "malformed row"),
        ("1,a\0b,3", r"'a\\x00b' contains a NUL", "invalid item"),
        ("x" * 1001 + ",2,3", "'x+'... exceeds the limit of 1000 bytes", "invalid user"),
    ],
    ids=range(8),
)
def test_invalid_row_is_reported_or_skipped(write_file, small_batches, line, message, reason):
    path = write_file("Title\n" + HEADER + '1,"two\nlines",3\n\n' * 50 + line + "\n5,6,1\n")
    with pytest.raises(InputError, match=f"data.csv, line 153: {message}.*`skip_invalid=True`"):
        read_checked_events(path)
    events = read_checked_events(path, skip_invalid=True)
    assert events.statistics.skipped == {"empty row": 50, reason: 1}
    assert any("line 153" in note for note in events.statistics.notes)
    assert read_rows(events)[-1] == ("5", "6", 1)


def test_short_first_row_is_not_caption(write_file):
    with pytest.raises(InputError, match="line 1: '1,2' has 2 field"):
        read_checked_events(write_file("1,2\n1,3,5\n2,3,4\n"))


def test_line_length_is_limited(write_file):
    assert read_rows(write_file(f"user,item,review\n1,2,{'x' * 300_000}\n")) == [("1", "2")]
    with pytest.raises(InputError, match="line 2 is longer than 8 MB"):
        read_checked_events(write_file(HEADER + "x" * (text.MAX_LINE_BYTES + 1)))


@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff"])
def test_rejects_empty_file(write_file, content):
    with pytest.raises(InputError, match="is empty"):
        read_checked_events(write_file(content))


def test_header_only_file_has_no_rows(write_file):
    assert read_rows(write_file(HEADER)) == []


def test_progress_reports_cumulative_row_count(write_file, small_batches):
    row_counts = []
    read_events(write_file(HEADER + "1,2,3\n" * 200), ReadOptions(), row_counts.append)
    assert len(row_counts) > 1 and row_counts == sorted(row_counts) and row_counts[-1] == 200


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=150, database=None)
@seed(0)
@given(
    st.sampled_from([b"", b"user,item,rating,date\n", b"user\\item,1,2\n", b'{"user":1,"item":2}\n']),
    st.lists(st.sampled_from([bytes([byte]) for byte in b'0123a,,,;:/." \t\n\n\r\0\xe9\xff{']), max_size=40),
    st.sampled_from([None, "wide"]),
)
def test_arbitrary_bytes_raise_only_input_error(write_file, start, rest, layout):
    try:
        events = read_checked_events(write_file(start + b"".join(rest)), skip_invalid=True, layout=layout)
    except InputError:
        return
    assert all(user and item for user, item, *_ in read_rows(events))
