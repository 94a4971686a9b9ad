"""The marks by which an ingest recognises a file that `export events` wrote."""

EVENT_COLUMN_BY_ROLE = {
    "user": "user_id",
    "item": "item_id",
    "event_type": "event_type",
    "time": "occurred_at",
    "order": "order_id",
    "rating": "rating",
}
# CSV has no metadata. Its mark is this exact line, with the quotes that most other writers omit.
EVENTS_CSV_HEADER = ",".join(f'"{name}"' for name in EVENT_COLUMN_BY_ROLE.values()).encode() + b"\n"
PARQUET_METADATA_KEY = b"recdb.relation"  # in the schema's metadata, with the relation's name as its value
