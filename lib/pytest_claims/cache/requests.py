"""Completes the jobs of a cacheable request from the cache, and on clean workers."""

import functools
import os
import platform
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from typing import Any, cast

from pytest_claims.cache import sources
from pytest_claims.cache.errors import UncacheableError, build_crash_error
from pytest_claims.cache.inputs import Inputs, hash_inputs
from pytest_claims.cache.keys import DeclaredCall
from pytest_claims.cache.pools import DaskPool, LocalPool
from pytest_claims.cache.scheduler import Scheduler
from pytest_claims.cache.serialization import serialize_calls
from pytest_claims.cache.storage import Cache
from pytest_claims.cache.worker import CallContext
from pytest_claims.runs.calls import Job
from pytest_claims.runs.errors import RunError
from pytest_claims.runs.progress import Progress
from pytest_claims.state import origins
from pytest_claims.state.hashing import hash_parts
from pytest_claims.state.settings import list_changed_torch_settings

__tracebackhide__ = True


def get_draw_id(job: Job, position: int) -> object:
    """A measure's draw belongs to one execution of its run, which may not be deterministic."""
    seed_index = job.batch.seed_indices[position]
    return (seed_index, job.input_versions[position]) if job.input_versions else seed_index


class CachedRequest:
    def __init__(self, jobs: Sequence[Job], cache: Cache) -> None:
        self.jobs, self.cache, self.request_time = jobs, cache, time.time()
        self.inputs: dict[Job, Inputs] = {}
        self.keys: dict[Job, str] = {}
        self.imported_names: set[str] = set()
        self.torch_settings = list_changed_torch_settings()
        self.hash_module = functools.cache(sources.hash_module_source)
        inputs_by_names: dict[tuple[frozenset[str], ...], Inputs] = {}
        machine = platform.machine(), sys.version_info[:2], self.torch_settings
        for job in jobs:
            assert isinstance(job.call, DeclaredCall)
            reach = (call := job.call).reach
            parts = reach.files, reach.imports, reach.environment, reach.local_modules
            if (names := tuple(map(frozenset, parts))) not in inputs_by_names:
                inputs_by_names[names] = self.collect_inputs(call)
            self.inputs[job] = inputs = inputs_by_names[names]
            self.keys[job] = hash_parts(call.state_digest, job.batch.stream, inputs, machine)
        self.locks: dict[Job, Any] = {}
        # By new file: the job and the position of the first draw that read it.
        self.file_readers: dict[str, tuple[Job, int]] = {}
        self.shares_files = False

    def collect_inputs(self, call: DeclaredCall) -> Inputs:
        """A draw may find any part of a module by name, so the modules' whole sources count."""
        reach, hashed_names = call.reach, {module.__name__ for module in call.modules}
        imported_names = {*sources.walk_imports(reach.imports - hashed_names)}
        self.imported_names |= imported_names
        importable = (name for name in reach.local_modules if not origins.is_sent_by_value(name))
        reached = (parent for n in importable for parent in origins.resolve_import(n, (), None))
        names = imported_names.union(filter(origins.is_local, sources.walk_imports(reached)))
        return hash_inputs(reach.files, {"numpy", origins.PLUGIN_NAME, *names}, reach.environment)

    def load_draws(self, job: Job) -> None:
        def is_current(digests: tuple[tuple[str, str], ...]) -> bool:
            return all(self.hash_module(name) == digest for name, digest in digests)

        if stored_draws := self.cache.load_draws(self.keys[job], is_current):
            for position in job.list_missing():
                if draw := stored_draws.get(get_draw_id(job, position)):
                    job.draws[position] = draw

    def load_all(self) -> bool:
        """Load the stored draws, and return whether none is missing."""
        for job in self.jobs:
            self.load_draws(job)
        return not any(job.list_missing() for job in self.jobs)

    def compute(self, pool: LocalPool | DaskPool, progress: Progress, *, is_serial: bool) -> None:
        """Compute and save the missing draws.

        Raises:
            UncacheableError: A worker cannot compute what the caller would.
        """
        self.pool, self.status_file = pool, progress.status_file
        if not (worker_count := pool.prepare(is_serial=is_serial)):
            progress.print_message("waiting for a worker to join the Dask cluster")
            worker_count = 1
        self.scheduler = scheduler = Scheduler(self.jobs, worker_count)
        # One batch waits in the queue, so that no worker is idle while the caller saves a result.
        max_running = 1 if is_serial else worker_count + 1
        running: dict[Future[Any], tuple[Job, list[int]]] = {}
        uploads: dict[Job, tuple[Any, CallContext, int]] = {}
        try:
            while scheduler.pending or running:
                while len(running) < max_running and (task := scheduler.pop_batch(self.start_job)):
                    job, positions = task
                    if job not in uploads:
                        others = (j for j in scheduler.pending if j is not job and j not in uploads)
                        uploads |= self.upload(job, others)
                    running[pool.submit(*uploads[job], job.batch.select(positions))] = task
                if scheduler.pending and not running:
                    self.wait_for_lock(progress)
                for future in wait(running, 0.25, FIRST_COMPLETED).done:
                    self.save_result(*running.pop(future), future.result())
        except BrokenExecutor as error:
            pool.stop()
            raise build_crash_error(error) from None
        except CancelledError:
            raise RunError("the connection to the Dask scheduler was lost") from None
        finally:
            if running:
                pool.stop()
            for future in running:
                future.cancel()
            while self.locks:
                self.locks.popitem()[1].release()

    def start_job(self, job: Job) -> bool:
        """Lock the job. Return False if it has no draws for this session."""
        if job not in self.locks and (lock := self.cache.try_lock(self.keys[job])):
            self.load_draws(job)
            self.scheduler.set_pending(job, missing_positions := job.list_missing())
            if missing_positions:
                self.locks[job] = lock
            else:
                lock.release()
        return job in self.locks

    def upload(self, first: Job, others: Iterable[Job]) -> dict[Job, tuple[Any, CallContext, int]]:
        """A worker loads `first` together with those of `others` that have the same inputs."""
        jobs = [job for job in (first, *others) if self.inputs[job] is self.inputs[first]]
        calls = [cast(DeclaredCall, job.call) for job in jobs]
        try:
            content, count = serialize_calls(calls)
            payload = self.pool.upload(content)
        except Exception as error:  # Each library raises its own type.
            raise UncacheableError(f"it cannot be sent to a worker ({error})") from error
        context = CallContext(
            digest=hash_parts(*(call.state_digest for call in calls[:count])),
            inputs=self.inputs[first],
            working_directory=os.getcwd(),
            import_paths=sys.path[:],
            torch_settings=self.torch_settings,
            status_file=self.status_file,
            request_time=self.request_time,
        )
        return {job: (payload, context, index) for index, job in enumerate(jobs[:count])}

    def wait_for_lock(self, progress: Progress) -> None:
        time.sleep(0.1)
        owner = self.cache.get_lock_owner(self.keys[next(iter(self.scheduler.pending))])
        if owner and time.time() - self.request_time > 1:
            progress.print_message(f"waiting for process {owner}, which computes the same runs")

    def require_single_reader(self, path: str, job: Job, position: int) -> None:
        """Draws that run at the same time could overwrite each other's checkpoint."""
        if self.file_readers.setdefault(path, (job, position)) != (job, position):
            self.shares_files = True
            for key in self.keys.values():
                self.cache.remove_draws(key)
            raise UncacheableError(f"several draws use {path}; give each a file of its own")

    def save_result(self, job: Job, positions: list[int], result: Any) -> None:
        if isinstance(result, Exception):
            raise result
        if self.scheduler.worker_count > 1:
            for position, draw in zip(positions, result, strict=True):
                for path in draw.new_files:
                    self.require_single_reader(path, job, position)
        draw_ids = [get_draw_id(job, position) for position in positions]
        saved = self.cache.save_draws(self.keys[job], dict(zip(draw_ids, result, strict=True)))
        self.scheduler.record(job, positions, [saved[draw_id] for draw_id in draw_ids])
        if len(job.draws) == len(job.batch.seed_indices):
            self.locks.pop(job).release()
