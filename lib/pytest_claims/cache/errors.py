"""The errors of cacheable calls, and how a run's exception crosses from a worker to the caller."""

import sys
import traceback
from pathlib import Path
from unittest import SkipTest

from pytest_claims.runs.errors import (
    CorruptEntryError,
    DependentDrawsError,
    RunError,
    is_unavailable,
    list_run_notes,
)


class UncacheableError(RuntimeError):
    """A worker cannot compute what the caller would, so the caller computes it."""


class UndeclaredInputError(BaseException):
    """Cacheable code read an undeclared input. `except Exception` must not hide it."""


def convert_error(error: BaseException) -> Exception:
    """Return an exception that can be pickled, with the traceback of the user's code as a note."""
    pytest = sys.modules.get("pytest")
    skip_types = (SkipTest, pytest.skip.Exception) if pytest else SkipTest
    if isinstance(error, skip_types) or is_unavailable(error):
        return SkipTest(str(error))
    if isinstance(error, CorruptEntryError | DependentDrawsError | UncacheableError):
        return error
    frames, plugin_directory = traceback.extract_tb(error.__traceback__), Path(__file__).parents[1]
    user_frames = [f for f in frames if not Path(f.filename).is_relative_to(plugin_directory)]
    converted = RunError("\n".join([f"{type(error).__name__}: {error}", *list_run_notes(error)]))
    converted.add_note("".join(traceback.format_list(user_frames)))
    return converted


def build_crash_error(error: Exception) -> RunError:
    exit_codes = str(error).partition("exit codes of the workers are")[2]
    cause = exit_codes.partition("\n")[0].strip() or str(error)
    if "SIGKILL" in cause:
        return RunError(
            f"a worker process was killed, perhaps for lack of memory: {cause}. Run again, with "
            "fewer --claims-jobs if memory is short"
        )
    return RunError(f"a worker process crashed: {cause}")
