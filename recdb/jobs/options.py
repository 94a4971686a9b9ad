"""The options that decide how an ingest merges its source. Each is declared here once, for Python and the command."""

from dataclasses import dataclass

from recdb.errors import InputError
from recdb.options import declare_option


@dataclass(frozen=True)
class MergeOptions:
    sync: bool = declare_option(False, "Remove what an earlier ingest stored and the source no longer has.")
    force: bool = declare_option(False, "Let a sync remove more than half.")
    remove_app_writes: bool = declare_option(False, "Let a sync also remove events that the application wrote.")
    restore_forgotten: bool = declare_option(False, "Load the old events of users who were forgotten.")
    dry_run: bool = declare_option(False, "Print the summary and store nothing.")

    def __post_init__(self) -> None:
        for name in ("force", "remove_app_writes"):
            if getattr(self, name) and not self.sync:
                raise InputError(f"`{name}=True` applies only to a sync. Add `sync=True` or omit it.")
