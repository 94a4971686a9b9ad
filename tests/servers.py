"""A temporary Postgres cluster that runs the locally installed binaries."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_postgres_binaries():
    initdb_path = shutil.which("initdb")
    directories = [Path(initdb_path).resolve().parent] if initdb_path else []
    for pattern in ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin"):
        directories += sorted(Path("/").glob(pattern), reverse=True)
    return next((directory for directory in directories if (directory / "postgres").exists()), None)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def get_server_account():
    """Return the account as keywords for subprocess. Postgres and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def create_server_directory():
    directory = Path(tempfile.mkdtemp(prefix="recdb-server-"))
    if account := get_server_account():
        os.chown(directory, account["user"], account["group"])
    return directory


class Cluster:
    def __init__(self, *settings):
        self.binaries, self.directory, self.port = find_postgres_binaries(), create_server_directory(), find_free_port()
        self.settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._run_program("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        options = " ".join(f"-c {setting}" for setting in self.settings)
        self._run_program("pg_ctl", "start", "--wait", "--log", self.directory / "log", "--options", options)

    def stop(self):
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def _run_program(self, program, *arguments):
        command = [self.binaries / program, "--pgdata", self.directory / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.directory, **get_server_account())
