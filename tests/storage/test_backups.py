"""The backup procedures of docs/production.md."""

import subprocess

import recdb
from tests.conftest import Store, skip_or_fail
from tests.servers import find_postgres_binaries


def test_restored_backup_supports_reads_and_writes(films, store, tmp_path):
    model, backup = store.read_model(), tmp_path / "backup"
    if store.is_postgres:
        programs = find_postgres_binaries() or skip_or_fail("Backups were skipped: they need PostgreSQL's binaries.")
        dump = [programs / "pg_dump", "--schema", "recdb", "--format", "custom", "--file", backup, store.address]
        subprocess.run(dump, check=True)
        store.execute("DROP SCHEMA recdb CASCADE")
        subprocess.run([programs / "pg_restore", "--dbname", store.address, backup], check=True)
    else:
        store.execute("VACUUM recdb INTO ?", str(backup))
        store = Store(backup)
    assert store.read_model() == model
    with recdb.connect(store.address) as restored:
        restored.rate("new user", "new item", 5)
        assert restored.refresh().new_items == 1
        assert restored.build().build_id == 2
    assert store.is_postgres or store.execute("PRAGMA recdb.journal_mode") == [("wal",)]
