"""Executes a batch of a cacheable call in a clean process, local or on a Dask cluster."""

import multiprocessing
import os
import sys
import threading
import time
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from pytest_claims.cache import sources
from pytest_claims.cache.inputs import Inputs, get_file_guard, hash_inputs
from pytest_claims.cache.processes import exit_with_process
from pytest_claims.cache.serialization import deserialize_call
from pytest_claims.runs.calls import Batch, Call, Draw, execute_on_copies, limit_threads
from pytest_claims.runs.errors import StateChangedError, convert_error

# A file's modification time lags the clock by up to this much.
CLOCK_TICK_SECONDS = 0.01


class CallContext(NamedTuple):
    """What the caller had when it made the request. `request_time` also identifies the request."""

    digest: str
    inputs: Inputs
    working_directory: str
    import_paths: list[str]
    cache_directory: str
    request_time: float


@dataclass
class WorkerState:
    """`input_digests` holds what this process may have read into memory, by path or module."""

    # The working directory, the environment and the generators belong to the whole process.
    lock: threading.Lock = field(default_factory=threading.Lock)
    input_digests: dict[str, object] = field(default_factory=dict)
    loaded_context: CallContext | None = None
    loaded_call: Call | None = None


_state = WorkerState()


def initialize_worker(parent_id: int, start_method: str) -> None:
    from joblib.externals.loky import process_executor

    # loky takes the 500 MB that importing torch adds for a leak, and would restart the worker.
    patch.object(process_executor, "_MAX_MEMORY_LEAK_SIZE", 2**31).start()
    # A run's own processes, such as a DataLoader's, start as they would in the caller.
    multiprocessing.set_start_method(start_method, force=True)
    exit_with_process(parent_id)


def reset_torch_settings() -> None:
    """Training scripts commonly set these and leave them, which must not affect another call."""
    if torch := sys.modules.get("torch"):
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_grad_enabled(True)
        torch.set_num_threads(1)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.benchmark = torch.backends.cudnn.deterministic = False
        if torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(False)


def load_call(payload: bytes | Path) -> Call:
    try:
        return deserialize_call(payload if isinstance(payload, bytes) else payload.read_bytes())
    except Exception as error:
        raise StateChangedError(f"a worker cannot load it ({error})") from error


def verify_inputs(expected: Inputs) -> None:
    """Require the caller's inputs, and that this process has never seen other versions of them."""
    try:
        actual = hash_inputs(*expected)
    except OSError as error:
        raise StateChangedError(f"a worker cannot read its inputs ({error})") from error
    for expected_digests, actual_digests in zip(expected, actual, strict=True):
        for name, digest in expected_digests.items():
            if not digest == actual_digests[name] == _state.input_digests.setdefault(name, digest):
                raise StateChangedError(f"a worker has another version of {name}")


def execute_declared_batch(payload: bytes | Path, context: CallContext, batch: Batch) -> list[Draw]:
    if _state.loaded_call is None or context != _state.loaded_context:
        _state.loaded_context, _state.loaded_call = context, load_call(payload)
        verify_inputs(context.inputs)
    call, _state.loaded_call = _state.loaded_call, None
    if call.digest != context.digest:
        raise StateChangedError(
            "the code or the variables that it reaches differ from those in a new process"
        )
    source_files = filter(None, map(sources.find_source, context.inputs.modules))
    allowed_paths = [*context.inputs.files, *source_files, context.cache_directory]
    allowed_paths += [str(payload)] if isinstance(payload, Path) else []
    time.sleep(min(max(0, context.request_time + CLOCK_TICK_SECONDS - time.time()), 0.1))
    copies: list[Call] = []

    def copy_call() -> Call:
        copies[:] = [load_call(payload)]
        return copies[0]

    with ExitStack() as stack:
        # Numba imports the module of each function that it compiles, which may be a test file.
        for name in call.reach.local_modules - sys.modules.keys():
            sys.modules[name] = ModuleType(name)
            stack.callback(sys.modules.pop, name)
        stack.enter_context(get_file_guard().watch(allowed_paths, context.request_time))
        draws = execute_on_copies(call, copy_call, batch)
    verify_inputs(context.inputs._replace(modules={}))
    # An unmodified call serves the next batch, with its cached loaders and compiled functions.
    _state.loaded_call = None if copies else call
    return draws


def handle_batch(
    payload: bytes | Path, context: CallContext, batch: Batch
) -> list[Draw] | Exception:
    with _state.lock, ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ))
        stack.enter_context(np.errstate())
        stack.callback(reset_torch_settings)
        for name, value in context.inputs.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if os.path.isdir(context.working_directory):
            stack.enter_context(chdir(context.working_directory))
        if isinstance(payload, Path):
            sys.path[:] = context.import_paths
        else:  # A cluster's workers keep their own import paths, and start with any thread count.
            stack.enter_context(limit_threads())
        try:
            return execute_declared_batch(payload, context, batch)
        except BaseException as error:  # sys.exit() in a run is a failure too.
            return convert_error(error)
