"""Fixtures of the fault-injection and concurrency tests."""

import pytest

from tests.conftest import skip_or_fail
from tests.servers import Cluster, find_postgres_binaries


@pytest.fixture(scope="session")
def dedicated_cluster():
    """A Postgres server that a test may crash, or whose disk it may fill."""
    if not find_postgres_binaries():
        skip_or_fail("Postgres was skipped: crashing a server needs PostgreSQL's binaries.")
    with Cluster("fsync=off") as cluster:
        yield cluster
