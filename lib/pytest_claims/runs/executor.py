"""Routes each request: to the cache if all its code is declared, and otherwise to forks."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, TextIO

from pytest_claims.cache import sources
from pytest_claims.cache.keys import list_imports
from pytest_claims.cache.pools import DaskPool, LocalPool
from pytest_claims.cache.requests import CachedRequest
from pytest_claims.cache.storage import Cache
from pytest_claims.runs.calls import Batch, Call, Job
from pytest_claims.runs.errors import ForkError, StateChangedError
from pytest_claims.runs.forking import ForkExecutor
from pytest_claims.runs.loop import execute_in_process
from pytest_claims.runs.progress import Progress
from pytest_claims.runs.values import decode
from pytest_claims.setups.tracking import track_fields

CAN_FORK = sys.platform == "linux"


@dataclass(frozen=True)
class ExecutorOptions:
    """The settings of a session's executor.

    Attributes:
        job_count: The number of worker processes on this machine, or 0 for all usable cores.
        session_count: The number of processes that divide `job_count` among themselves.
        is_debugging: Whether to compute runs in the calling process, where a debugger reaches them.
        repeated_draw: The number of a draw to repeat in the calling process after each request.
    """

    cache_directory: Path
    cache_byte_limit: float
    start_time: float
    job_count: int = 0
    session_count: int = 1
    dask_address: str = ""
    is_debugging: bool = False
    repeated_draw: int | None = None


def confirm_modules(modules: object, digests: object, rng: object) -> bool:
    """A worker executes this only if its `modules` are in the same state as the caller's."""
    return True


class Executor:
    def __init__(self, options: ExecutorOptions, terminal: TextIO) -> None:
        self.options, self.terminal = options, terminal
        self.cache = Cache(options.cache_directory)
        self.printed_messages: set[str] = set()
        # Why a call failed on the faster route, so that it is not attempted again.
        self.uncacheable_reasons: dict[str, str] = {}
        self.unforkable_reasons: dict[str, str] = {}

    @cached_property
    def core_count(self) -> int:
        from joblib import cpu_count

        return max(1, (self.options.job_count or cpu_count()) // self.options.session_count)

    @cached_property
    def pool(self) -> LocalPool | DaskPool:
        address = self.options.dask_address
        return DaskPool(address) if address else LocalPool(self.core_count)

    def close(self) -> None:
        if "pool" in vars(self):
            vars(self).pop("pool").close()
        if self.cache.has_written:
            self.cache.prune(self.options.cache_byte_limit)

    def create_progress(self, label: str) -> Progress:
        return Progress(label, self.terminal, self.printed_messages)

    def evaluate_on_worker(self, test: Callable[[Any], bool], argument: Any) -> bool:
        """Return `test(argument)` where runs are computed. CUDA must not start in the caller."""
        if not self.options.is_debugging and isinstance(self.pool, DaskPool):
            return self.pool.select_worker(test, argument)
        with track_fields({}):
            job = Job(Call(lambda rng: bool(test(argument)), ()), Batch("", [0]))
            progress = self.create_progress("device")
            with progress.track([job]):
                self.execute_undeclared([job], progress, is_serial=True)
        return bool(job.draws[0].value)

    def execute(self, jobs: Sequence[Job], progress: Progress, *, is_serial: bool) -> None:
        """Complete each job, and set its `is_storable` to whether its draws are in the cache."""
        __tracebackhide__ = True
        for job in jobs:
            job.is_storable &= not job.call.reach.undeclared
        if declared_jobs := [job for job in jobs if job.is_storable]:
            digest = sources.hash_parts(*(job.call.digest for job in declared_jobs))
            try:
                if digest in self.uncacheable_reasons:
                    raise StateChangedError(self.uncacheable_reasons[digest])
                self.execute_declared(declared_jobs, progress, is_serial=is_serial)
            except StateChangedError as error:
                self.uncacheable_reasons[digest] = str(error)
                progress.print_message(f"its runs are not cached: {error}")
                for job in declared_jobs:
                    job.is_storable, job.draws = False, {}
        if remaining_jobs := [job for job in jobs if job.list_missing()]:
            for job in remaining_jobs:
                job.is_storable = False
            with progress.track(remaining_jobs):
                self.execute_undeclared(remaining_jobs, progress, is_serial=is_serial)

    def repeat_draw(self, jobs: Sequence[Job], progress: Progress) -> None:
        __tracebackhide__ = True
        position = self.options.repeated_draw
        for job in jobs:
            if position is not None and position in job.draws:
                repetition = Job(job.call, job.batch.select([position]))
                with track_fields({}):
                    execute_in_process([repetition], progress)
                result = decode(repetition.draws[0].value)
                progress.print_message(f"draw {position} of {job.call} returns {result!s:.2000}")

    def execute_declared(self, jobs: Sequence[Job], progress: Progress, *, is_serial: bool) -> None:
        __tracebackhide__ = True
        request = CachedRequest(jobs, self.cache)
        # The key identifies lazily imported modules by their source, so none may be patched.
        digests = {k: v for inputs in request.inputs.values() for k, v in inputs.modules.items()}
        modules = [
            sys.modules[n] for n in sorted(digests) if n in sys.modules and sources.is_local(n)
        ]
        if modules:
            check = Job(Call(confirm_modules, (modules, digests)), Batch("", [0]))
            if not (check_request := CachedRequest([check], self.cache)).load_all():
                self.compute(check_request, self.create_progress(progress.label), is_serial=False)
        if request.load_all():
            progress.earlier_draw_count += sum(len(job.draws) for job in jobs)
        elif not self.options.is_debugging:
            self.compute(request, progress, is_serial=is_serial)

    def compute(self, request: CachedRequest, progress: Progress, *, is_serial: bool) -> None:
        __tracebackhide__ = True
        has_used_workers = isinstance(self.pool, LocalPool) and self.pool.executor is not None
        try:
            with progress.track(request.jobs):
                request.compute(self.pool, progress, is_serial=is_serial)
        except StateChangedError:
            self.pool.stop()
            if not has_used_workers:
                raise
            # Workers that have run other code may have stale state, which new ones do not.
            self.compute(request, progress, is_serial=is_serial)

    def execute_undeclared(
        self, jobs: Sequence[Job], progress: Progress, *, is_serial: bool
    ) -> None:
        __tracebackhide__ = True
        definitions = {k: v for job in jobs for k, v in job.call.reach.undeclared.items()}.values()
        names = ", ".join(sorted({definition.__qualname__ for definition in definitions}))
        if names:
            hint = f"add @cacheable to {names} to cache the runs"
            progress.slow_request_hint = f"this is computed again in every session; {hint}"
            if self.options.dask_address:
                message = f"computed on this machine; {hint} and send them to Dask"
                progress.print_message(message, key="declaration hint")
        name = names or str(jobs[0].call.digest)
        if CAN_FORK and not self.options.is_debugging and name not in self.unforkable_reasons:
            try:
                ForkExecutor(jobs, 1 if is_serial else self.core_count, progress).execute()
                return
            except ForkError as error:
                self.unforkable_reasons[name] = str(error)
        if reason := self.unforkable_reasons.get(name):
            progress.print_message(f"computed in the calling process, since {reason}")
        execute_in_process(jobs, progress)


def import_ahead(call: Call) -> None:
    """Import what the undeclared functions name, so that each fork need not."""
    for definition in call.reach.undeclared.values():
        if isinstance(definition, FunctionType):
            sources.import_modules(filter(sources.find_spec, list_imports(definition)))
