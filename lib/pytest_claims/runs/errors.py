"""The errors of runs."""

RUN_NOTE_PREFIX = "in the run "


class RunError(RuntimeError):
    """A run raised an exception in a worker, or ended its process."""


class DependentDrawsError(ValueError):
    """Values that are counted as independent draws are not."""


class CorruptEntryError(RuntimeError):
    """A cached run is damaged or was deleted."""


def list_run_notes(error: BaseException) -> list[str]:
    return [note for note in getattr(error, "__notes__", ()) if note.startswith(RUN_NOTE_PREFIX)]


def is_unavailable(error: BaseException) -> bool:
    """A library marks the error for missing data or hardware so, without importing pytest."""
    return getattr(type(error), "__not_run__", False)
