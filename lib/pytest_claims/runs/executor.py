"""Routes each request: to the cache if all its code is declared, and otherwise to the loop."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO, cast

from pytest_claims.cache.declarations import may_be_cacheable
from pytest_claims.defaults import ExecutorOptions
from pytest_claims.runs.calls import Call, Job
from pytest_claims.runs.loop import DrawLoop, take_snapshots
from pytest_claims.runs.progress import Progress, forward_status
from pytest_claims.runs.values import decode

if TYPE_CHECKING:
    from pytest_claims.cache.executor import CachingExecutor
    from pytest_claims.cache.pools import DaskPool

__tracebackhide__ = True


class Executor:
    def __init__(self, options: ExecutorOptions, terminal: TextIO) -> None:
        self.options, self.terminal = options, terminal
        self.printed_messages: set[str] = set()

    @cached_property
    def caching(self) -> "CachingExecutor":
        from pytest_claims.cache.executor import CachingExecutor

        return CachingExecutor(self.options)

    def close(self) -> None:
        if "caching" in vars(self):
            self.caching.close()

    def create_progress(self, label: str) -> Progress:
        is_silent = self.options.is_debugging
        return Progress(label, self.terminal, self.printed_messages, is_silent=is_silent)

    def probe(self, test: Callable[[Any], bool], argument: Any) -> bool:
        """Return whether `test(argument)` holds on a machine that computes runs."""
        if self.options.dask_address and not self.options.is_debugging:
            return cast("DaskPool", self.caching.pool).select_worker(test, argument)
        return bool(test(argument))

    def prepare_calls(self, calls: list[Call], allow_modified: Collection[str]) -> list[Call]:
        """Return the calls with their digests. One that can be cached has no snapshot."""
        # A worker's changes to an allowed variable would be lost.
        take_snapshots(calls if allow_modified else [], allow_modified)
        if not any(part.reaches_allowed for call in calls for part in call.snapshots):
            for call in calls:
                call.undeclared_names = () if may_be_cacheable(call.function) else [call.name]
            if not all(call.undeclared_names for call in calls):
                calls = self.caching.identify_calls(calls)
        undeclared_calls = [call for call in calls if not call.digest]
        take_snapshots(undeclared_calls, allow_modified)
        for call in undeclared_calls:
            call.digest = "".join(part.digest for part in call.snapshots)
        return calls

    def execute(
        self,
        jobs: Sequence[Job],
        progress: Progress,
        allow_modified: Collection[str],
        *,
        is_serial: bool,
    ) -> None:
        """Complete each job, and set its `is_storable` to whether its draws are in the cache."""
        for job in jobs:
            job.is_storable &= not job.call.snapshots
        if declared_jobs := [job for job in jobs if job.is_storable]:
            self.caching.execute(declared_jobs, progress, is_serial=is_serial)
        if remaining_jobs := [job for job in jobs if job.list_missing()]:
            self.suggest_declaration(remaining_jobs, progress)
            with progress.track(remaining_jobs), forward_status(progress.status_file):
                DrawLoop(allow_modified).execute(remaining_jobs)
            for job in remaining_jobs:
                job.is_storable, job.call.snapshots = False, ()

    def suggest_declaration(self, jobs: Sequence[Job], progress: Progress) -> None:
        if names := ", ".join(sorted({n for job in jobs for n in job.call.undeclared_names})):
            hint = f"add @cacheable to {names} to use all cores and to cache the runs"
            progress.slow_request_hint = f"this is computed on one core in every session; {hint}"
            if self.options.dask_address:
                message = f"computed on this machine; {hint}, and send them to Dask"
                progress.print_message(message, key="declaration hint")

    def repeat_draw(
        self, jobs: Sequence[Job], progress: Progress, allow_modified: Collection[str]
    ) -> None:
        position = self.options.repeated_draw
        for job in jobs:
            if position is not None and position in job.draws:
                call = Call(job.call.function, job.call.args)
                DrawLoop(allow_modified).execute(
                    [repetition := Job(call, job.batch.select([position]))]
                )
                result = decode(repetition.draws[0].value)
                progress.print_message(f"draw {position} of {call} returns {result!s:.2000}")
