"""The errors of execution, and how a run's exception crosses from a worker to the caller."""

import os
import sys
import traceback
from unittest import SkipTest

RUN_NOTE_PREFIX = "in the run "


class RunError(RuntimeError):
    """A run raised an exception, or its process ended."""


class StateChangedError(RuntimeError):
    """A process does not have the state that the caller had when it made the request."""


class ForkError(RuntimeError):
    """A run cannot be computed in a forked process."""


class CorruptEntryError(RuntimeError):
    """A cached run is damaged or was deleted."""


class UndeclaredFileError(BaseException):
    """Cacheable code read a file that it does not declare. `except Exception` must not hide it."""


def list_run_notes(error: BaseException) -> list[str]:
    return [note for note in getattr(error, "__notes__", ()) if note.startswith(RUN_NOTE_PREFIX)]


def convert_error(error: BaseException) -> Exception:
    """Return an exception that can be pickled, with the traceback of the user's code as a note."""
    pytest = sys.modules.get("pytest")
    if isinstance(error, (SkipTest, pytest.skip.Exception) if pytest else SkipTest):
        return SkipTest(str(error))
    if isinstance(error, CorruptEntryError | StateChangedError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [f for f in frames if "pytest_claims" not in f.filename]
    converted = RunError("\n".join([f"{type(error).__name__}: {error}", *list_run_notes(error)]))
    converted.add_note("".join(traceback.format_list(user_frames)))
    return converted
