"""Executes draws in the calling process: under a debugger, and where forking is not possible."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from pytest_claims.cache.keys import StateHasher
from pytest_claims.cache.scheduler import Scheduler
from pytest_claims.runs.calls import Call, Job, execute_on_copies, limit_threads
from pytest_claims.runs.errors import RunError
from pytest_claims.runs.progress import Progress
from pytest_claims.state.hashing import get_global_generators


def copy_call(call: Call) -> Call:
    """Copy the function's object and each argument that has a faithful copy."""
    shared = {id(generator): generator for generator in get_global_generators().values()}
    parts: list[Any] = []
    hasher = StateHasher()
    for part in (call.function, *call.args):
        with suppress(Exception):
            copy = deepcopy(part, memo := dict(shared))
            if copy is not part and hasher.hash_call((copy,))[0] == hasher.hash_call((part,))[0]:
                part, shared = copy, memo
        parts.append(part)
    return Call(parts[0], tuple(parts[1:]), call.modules, hasher)


def execute_in_process(jobs: Sequence[Job], progress: Progress) -> None:
    __tracebackhide__ = True
    scheduler = Scheduler(jobs, 1, progress)
    while task := scheduler.pop_batch():
        job, positions = task
        make_copy = partial(copy_call, job.call)
        try:
            with limit_threads():
                draws = execute_on_copies(make_copy(), make_copy, job.batch.select(positions))
        except SystemExit as error:
            raise RunError(f"SystemExit: {error}\nin the run {job.call}") from error
        scheduler.record(job, positions, draws)
