import io
import math
import zipfile

from recdb.common.timestamps import NO_TIME, convert_to_datetime
from recdb.ingest import Events, ReadOptions, read_events
from recdb.options import parse_options


def read_checked_events(source, **options) -> Events:
    """Return the events of `source`, and assert that every row is counted and every id is used."""
    events = read_events(source, parse_options(ReadOptions, options))
    assert events.statistics.row_count == len(events.users) + sum(events.statistics.skipped.values())
    assert set(events.users) == set(range(len(events.user_ids)))
    assert set(events.items) == set(range(len(events.item_ids)))
    return events


def read_rows(source, **options) -> list[tuple]:
    """Return (user, item), followed by the rating and the time if the source has them."""
    events = source if isinstance(source, Events) else read_checked_events(source, **options)
    columns = [events.user_ids.take(events.users).to_pylist(), events.item_ids.take(events.items).to_pylist()]
    if events.ratings is not None:
        columns.append([None if math.isnan(rating) else rating for rating in events.ratings.tolist()])
    if events.times is not None:
        times = events.times.tolist()
        columns.append(
            [None if time == NO_TIME else str(convert_to_datetime(time).replace(tzinfo=None)) for time in times]
        )
    return list(zip(*columns, strict=True))


def create_zip(members: dict[str, str | bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()
