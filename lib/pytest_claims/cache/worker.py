"""Executes a batch of a cacheable call in a clean process, on this machine or on a cluster."""

import multiprocessing
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

from pytest_claims.cache.errors import UncacheableError, convert_error
from pytest_claims.cache.inputs import Inputs, guard_inputs, hash_inputs
from pytest_claims.cache.keys import DeclaredCall
from pytest_claims.cache.modules import provide_test_modules, record_module_use
from pytest_claims.cache.serialization import deserialize_calls
from pytest_claims.runs.calls import Batch, Call, Draw, Job
from pytest_claims.runs.loop import DrawLoop, take_snapshots
from pytest_claims.runs.progress import forward_status
from pytest_claims.state import settings
from pytest_claims.state.files import CLOCK_TICK_SECONDS
from pytest_claims.state.hashing import hash_parts


class CallContext(NamedTuple):
    """What the caller had when it made the request. `request_time` also identifies the request."""

    digest: str
    inputs: Inputs
    torch_settings: dict[str, Any]
    working_directory: str
    import_paths: list[str]
    status_file: Path
    request_time: float


@dataclass
class LoadedCalls:
    """They serve all batches of a request, with their cached loaders and compiled functions."""

    context: CallContext
    calls: list[DeclaredCall]
    latest_call: Call
    loop: DrawLoop = field(default_factory=DrawLoop)
    used_modules: set[str] = field(default_factory=set)


# What this process may have read into memory, by path or module.
_input_digests: dict[str, object] = {}
_loaded: LoadedCalls | None = None


def initialize_worker(parent_id: int, start_method: str) -> None:
    from joblib.externals.loky import process_executor

    # loky takes the 500 MB that importing torch adds for a leak, and would restart the worker.
    patch.object(process_executor, "_MAX_MEMORY_LEAK_SIZE", 2**31).start()
    # A run's own processes, such as a DataLoader's, start as they would in the caller.
    multiprocessing.set_start_method(start_method, force=True)
    threading.Thread(
        target=exit_with_process, args=[psutil.Process(parent_id)], daemon=True
    ).start()


def exit_with_process(watched: psutil.Process) -> None:
    """End the current process and its descendants when `watched` ends, even by `kill -9`."""
    # On Windows, a process keeps its parent's id when the parent ends.
    with suppress(psutil.Error):
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            descendant.terminate()
    os._exit(1)


def verify_inputs(expected: Inputs) -> None:
    """Require the caller's inputs, and that this process has never seen other versions of them."""
    try:
        actual = hash_inputs(*expected)
    except OSError as error:
        raise UncacheableError(f"a worker cannot read its inputs ({error})") from error
    for expected_digests, actual_digests in zip(expected, actual, strict=True):
        for name, digest in expected_digests.items():
            if not digest == actual_digests[name] == _input_digests.setdefault(name, digest):
                raise UncacheableError(f"a worker has another version of {name}")


def enter_context(context: CallContext) -> None:
    for name, value in context.inputs.environment.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    with suppress(OSError):  # A cluster's machine may lack the directory.
        os.chdir(context.working_directory)
    if context.torch_settings:
        import_module("torch")
    settings.apply_torch_settings(settings.TORCH_DEFAULTS | context.torch_settings)


def load_calls(payload: bytes | Path, context: CallContext) -> LoadedCalls:
    if isinstance(payload, Path):  # A cluster's workers keep their own import paths.
        sys.path[:] = context.import_paths
    # Before the imports for what they read, and after them for what they change.
    enter_context(context)
    try:
        calls = deserialize_calls(payload)
    except Exception as error:
        raise UncacheableError(f"a worker cannot load it ({error})") from error
    enter_context(context)
    verify_inputs(context.inputs)
    if hash_parts(*(call.state_digest for call in calls)) != context.digest:
        raise UncacheableError(
            "the code or the variables that it reaches differ from those in a new process"
        )
    time.sleep(min(max(0, context.request_time + CLOCK_TICK_SECONDS / 2 - time.time()), 0.1))
    return LoadedCalls(context, calls, calls[0])


def execute_batch(loaded: LoadedCalls, call_index: int, batch: Batch) -> list[Draw]:
    context, job = loaded.context, Job(call := loaded.calls[call_index], batch)
    if call is not loaded.latest_call:
        take_snapshots([loaded.latest_call, call], ())
        # It would miss the entries that other calls add to a cache.
        loaded.latest_call.snapshots, loaded.latest_call = (), call
    with (
        forward_status(context.status_file),
        record_module_use(context.inputs.modules, loaded.used_modules),
        provide_test_modules(call.reach.test_variables),
        guard_inputs(context.inputs, context.request_time),
    ):
        loaded.loop.execute([job])
    if settings.list_changed_torch_settings() != context.torch_settings:
        raise UncacheableError("a module that it imports changes torch's settings")
    used_modules = hash_inputs((), loaded.used_modules, ()).modules
    verify_inputs(context.inputs._replace(modules=used_modules))
    digests = tuple(used_modules.items())
    return [draw._replace(module_digests=digests) if digests else draw for draw in job.list_draws()]


def handle_batch(
    payload: bytes | Path, context: CallContext, call_index: int, batch: Batch
) -> list[Draw] | Exception:
    global _loaded
    loaded, _loaded = _loaded, None
    try:
        if loaded is None or loaded.context != context:
            loaded = None  # Its arguments may be large.
            loaded = load_calls(payload, context)
        draws = execute_batch(loaded, call_index, batch)
    except BaseException as error:  # pytest.skip() in a run is no `Exception`.
        return convert_error(error)
    _loaded = loaded
    return draws
