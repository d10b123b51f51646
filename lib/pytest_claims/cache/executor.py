"""Decides whether a request can be cached, and completes it from the cache and on workers."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property

from pytest_claims.cache import sources
from pytest_claims.cache.errors import UncacheableError
from pytest_claims.cache.keys import DeclaredCall, StateHasher
from pytest_claims.cache.pools import DaskPool, LocalPool
from pytest_claims.cache.requests import CachedRequest
from pytest_claims.cache.storage import Cache
from pytest_claims.defaults import ExecutorOptions
from pytest_claims.runs.calls import Batch, Call, Job
from pytest_claims.runs.errors import DependentDrawsError
from pytest_claims.runs.progress import Progress
from pytest_claims.state.hashing import hash_parts
from pytest_claims.state.origins import is_local

__tracebackhide__ = True


def confirm_modules(modules: object, digests: object, rng: object) -> bool:
    """A worker executes this only if its `modules` are in the same state as the caller's."""
    return True


class CachingExecutor:
    def __init__(self, options: ExecutorOptions) -> None:
        self.options, self.cache = options, Cache(options.cache_directory)
        self.cache.save_size_limit(options.cache_byte_limit)
        # By request: why workers could not compute it, so that it is not attempted again.
        self.uncacheable_reasons: dict[str, str] = {}

    @cached_property
    def pool(self) -> LocalPool | DaskPool:
        if self.options.dask_address:
            return DaskPool(self.options.dask_address)
        from joblib import cpu_count

        core_count = self.options.job_count or cpu_count()
        return LocalPool(max(1, core_count // self.options.session_count))

    def close(self) -> None:
        if "pool" in vars(self):
            vars(self).pop("pool").close()
        if self.cache.has_written:
            self.cache.prune(self.options.cache_byte_limit)

    def identify_calls(self, calls: Sequence[Call]) -> list[Call]:
        """Replace each call whose code is all declared by a `DeclaredCall`."""
        hasher, identified = StateHasher(), []
        for call in calls:
            declared = DeclaredCall(call.function, call.args, (), hasher)
            call.undeclared_names = [d.__qualname__ for d in declared.reach.undeclared.values()]
            identified.append(call if call.undeclared_names else declared.include_imports(hasher))
        return identified

    def execute(self, jobs: Sequence[Job], progress: Progress, *, is_serial: bool) -> None:
        """Complete the jobs, or leave their draws missing for the caller to compute."""
        digest = hash_parts(*(job.call.digest for job in jobs))
        if digest not in self.uncacheable_reasons:
            try:
                request = CachedRequest(jobs, self.cache)
                self.require_unpatched(request.imported_names, progress)
                if request.load_all():
                    progress.earlier_draw_count += sum(len(job.draws) for job in jobs)
                elif not self.options.is_debugging:
                    self.compute(request, progress, is_serial=is_serial)
                found_modules = {draw.module_digests for job in jobs for draw in job.draws.values()}
                names = {name for digests in found_modules for name, _ in digests}
                return self.require_unpatched(names, progress)
            except UncacheableError as error:
                self.uncacheable_reasons[digest] = str(error)
        progress.print_message(f"its runs are not cached: {self.uncacheable_reasons[digest]}")
        for job in jobs:
            job.draws = {}

    def require_unpatched(self, module_names: Iterable[str], progress: Progress) -> None:
        """The modules that a draw imports are identified by their source alone."""
        if names := sorted(name for name in module_names if name in sys.modules and is_local(name)):
            args = [sys.modules[name] for name in names], [*map(sources.hash_module_source, names)]
            check = Job(DeclaredCall(confirm_modules, args, (), StateHasher()), Batch("", [0]))
            if not (request := CachedRequest([check], self.cache)).load_all():
                self.compute(request, Progress(progress.label, progress.stream, set()))

    def compute(
        self, request: CachedRequest, progress: Progress, *, is_serial: bool = False
    ) -> None:
        has_used_workers = isinstance(self.pool, LocalPool) and self.pool.executor is not None
        try:
            with progress.track(request.jobs):
                request.compute(self.pool, progress, is_serial=is_serial)
        except (UncacheableError, DependentDrawsError) as error:
            self.pool.stop()
            if (
                isinstance(error, DependentDrawsError)
                or request.shares_files
                or not has_used_workers
            ):
                raise
            # Workers that have run other code may have stale state, which new ones do not.
            self.compute(request, progress, is_serial=is_serial)
