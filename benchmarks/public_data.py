"""The public data sets of the accuracy benchmarks: the source and the reader of each."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

COLUMNS = ["user_id", "item_id", "rating", "rated_at"]


class PublicDataSet(NamedTuple):
    file: str  # inside a directory named after the set
    source: str
    reader: Callable[[Path], pd.DataFrame]


def read_data_set(directory: Path, name: str) -> pd.DataFrame:
    """Return the last row of each user and item pair, with those of COLUMNS that the data set has."""
    frame = SETS[name].reader(directory / name / SETS[name].file)
    return frame.drop_duplicates(["user_id", "item_id"], keep="last").reset_index(drop=True)


def read_event_log(directory: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return every event as user_id, item_id and timestamp (epoch seconds), and the items' texts if the set has any."""
    directory, items = directory / name, None
    if name == "online-retail":
        lines = _read_invoice_lines(directory / SETS[name].file)
        lines = lines[lines.Quantity.astype(float) > 0]
        events = lines.assign(timestamp=pd.to_datetime(lines.rated_at).astype("datetime64[s]").astype("int64"))
        items = lines.groupby("item_id").Description.first().rename("title").reset_index()
    elif name in SETS:
        events = SETS[name].reader(directory / SETS[name].file).rename(columns={"rated_at": "timestamp"})
        if (path := directory / "movies.dat").exists():
            items = pd.read_csv(path, sep="::", engine="python", names=["item_id", "title", "tags"], dtype=str)
    else:
        events = pd.read_parquet(directory / "events.parquet")
        items = (
            pd.read_parquet(path).astype({"item_id": str}) if (path := directory / "items.parquet").exists() else None
        )
    return events[["user_id", "item_id", "timestamp"]].astype({"user_id": str, "item_id": str}), items


def _read_delimited(path: Path, delimiter: str, column_count: int, header_rows: int = 1) -> pd.DataFrame:
    return pd.read_csv(
        path,
        sep=delimiter,
        skiprows=header_rows,
        names=COLUMNS[:column_count],
        usecols=range(column_count),
        dtype={"user_id": str, "item_id": str},
        keep_default_na=False,
        encoding="latin-1",
        engine="c" if len(delimiter) == 1 else "python",
    )


def _read_invoice_lines(path: Path) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        days = sorted(name for name in archive.namelist() if name.endswith(".csv"))
        lines = pd.concat(pd.read_csv(archive.open(day), dtype=str) for day in days).dropna(subset="CustomerID")
    return lines.assign(
        user_id=lines.CustomerID.str.removesuffix(".0"), item_id=lines.StockCode, rated_at=lines.InvoiceDate
    )


def _read_invoices(path: Path) -> pd.DataFrame:
    return _read_invoice_lines(path)[["user_id", "item_id", "rated_at"]]


SETS = {
    "ml-latest-small": PublicDataSet(
        "ratings.csv",
        "MovieLens, by GroupLens; non-commercial. Unzip ml-latest-small.zip from https://grouplens.org/datasets/",
        partial(_read_delimited, delimiter=",", column_count=4),
    ),
    "online-retail": PublicDataSet(
        "by-day.zip",
        "Online Retail, by Chen, Sain and Guo (2012). Zip the directory data/retail-data/by-day of "
        "https://github.com/databricks/Spark-The-Definitive-Guide",
        _read_invoices,
    ),
    "filmtrust": PublicDataSet(
        "ratings.txt",
        "FilmTrust, by Guo, Zhang and Yorke-Smith (2013), distributed with https://github.com/guoguibing/librec",
        partial(_read_delimited, delimiter=" ", column_count=3, header_rows=0),
    ),
    "lastfm": PublicDataSet(
        "user_artists.dat",
        "Last.fm listening, from HetRec 2011; non-commercial. hetrec2011-lastfm-2k at https://grouplens.org/datasets/",
        partial(_read_delimited, delimiter="\t", column_count=2),  # The third column is a play count, not a rating.
    ),
    "ufmg": PublicDataSet(
        "ratings.csv",
        "MovieTweetings with new ids, from the Kaggle competition of a UFMG course. It has no official download: "
        "look on GitHub for a file that starts with UserId:ItemId,Prediction,Timestamp",
        partial(_read_delimited, delimiter="[:,]", column_count=4),
    ),
    "movietweetings": PublicDataSet(
        "ratings.dat",
        "MovieTweetings, by Simon Dooms; MIT. snapshots/100K of https://github.com/sidooms/MovieTweetings",
        partial(_read_delimited, delimiter="::", column_count=4, header_rows=0),
    ),
    "book-crossing": PublicDataSet(
        "BX-Book-Ratings.csv",
        "Book-Crossing, by Ziegler and others (2005). The figures come from a partial copy of 100,000 rows",
        partial(_read_delimited, delimiter=";", column_count=2),  # Most of its ratings are 0, for "read but not rated".
    ),
}
# The sets of the temporal benchmark. Those that are not in SETS must be converted to events.parquet and items.parquet.
EVENT_LOGS = {
    **{name: SETS[name].source for name in ("movietweetings", "ufmg", "online-retail")},
    "complete-journey": "The Complete Journey, by dunnhumby: 78 days of grocery baskets, 98,938 events",
    "amazon-beauty": "Amazon reviews of beauty products, 5-core, by McAuley and others (2015): 198,502 events",
    "tmall-2014": "Views, carts and purchases of brands on Tmall, by Alibaba: 182,880 events",
    "deskdrop": "Articles read on CI&T Deskdrop, by Gabriel Moreira: 72,312 events",
    "yoochoose-100k": "One week of sessions from YOOCHOOSE's RecSys Challenge 2015: 83,846 events",
}
