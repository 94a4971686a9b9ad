"""Write paths: ingest, build and refresh; and export."""
