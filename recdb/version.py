"""The release of recdb, which the build backend reads from here, and the format of its databases."""

VERSION = "0.2.0"
FORMAT_VERSION = "0002"  # the latest revision in migrations/
