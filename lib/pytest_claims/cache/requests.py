"""Completes the jobs of a cacheable request from the cache, and on clean workers."""

import os
import platform
import sys
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from typing import Any, NamedTuple

from pytest_claims.cache import sources
from pytest_claims.cache.inputs import Inputs, collect_inputs
from pytest_claims.cache.pools import DaskPool, LocalPool
from pytest_claims.cache.processes import build_crash_error
from pytest_claims.cache.scheduler import Scheduler
from pytest_claims.cache.serialization import serialize_call
from pytest_claims.cache.storage import Cache
from pytest_claims.cache.worker import CallContext
from pytest_claims.runs.calls import Job
from pytest_claims.runs.errors import StateChangedError
from pytest_claims.runs.progress import Progress


def get_draw_id(job: Job, position: int) -> object:
    """A measure's draw belongs to one execution of its run, which may not be deterministic."""
    seed_index = job.batch.seed_indices[position]
    return (seed_index, job.input_versions[position]) if job.input_versions else seed_index


class StartedJob(NamedTuple):
    """`cleanup` releases the job's lock, and discards the uploaded `payload`."""

    cleanup: ExitStack
    payload: Any
    context: CallContext


class CachedRequest:
    def __init__(self, jobs: Sequence[Job], cache: Cache) -> None:
        self.jobs, self.cache, self.request_time = jobs, cache, time.time()
        self.inputs: dict[Job, Inputs] = {}
        self.keys: dict[Job, str] = {}
        inputs_by_reach: dict[tuple[frozenset[str], ...], Inputs] = {}
        machine = platform.machine(), sys.version_info[:2]
        for job in jobs:
            reach = job.call.reach
            names = tuple(map(frozenset, (reach.files, reach.imports, reach.environment)))
            if names not in inputs_by_reach:
                inputs_by_reach[names] = collect_inputs(job.call)
            inputs = self.inputs[job] = inputs_by_reach[names]
            self.keys[job] = sources.hash_parts(job.call.digest, job.batch.stream, inputs, machine)
        self.started_jobs: dict[Job, StartedJob] = {}

    def load_draws(self, job: Job) -> None:
        if stored_draws := self.cache.load_draws(self.keys[job]):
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
            StateChangedError: A worker cannot compute what the caller would.
        """
        __tracebackhide__ = True
        self.pool = pool
        worker_count = pool.prepare(is_serial=is_serial)
        self.scheduler = scheduler = Scheduler(self.jobs, worker_count, progress)
        # One batch waits in the queue, so that no worker is idle while the caller saves a result.
        max_running = 1 if is_serial else worker_count + 1
        running: dict[Future[Any], tuple[Job, list[int]]] = {}
        try:
            while scheduler.pending or running:
                while len(running) < max_running and (
                    task := scheduler.pop_batch(can_start=self.start_job)
                ):
                    job, positions = task
                    started, batch = self.started_jobs[job], job.batch.select(positions)
                    running[pool.submit(started.payload, started.context, batch)] = task
                if scheduler.pending and not running:
                    self.wait_for_lock(progress)
                for future in wait(running, 0.25, FIRST_COMPLETED).done:
                    self.save_result(*running.pop(future), future.result())
                progress.update()
        except BrokenExecutor as error:
            pool.stop()
            exit_codes = str(error).partition("exit codes of the workers are")[2]
            raise build_crash_error(exit_codes.partition("\n")[0].strip() or str(error)) from None
        finally:
            if running:
                pool.stop()
            for future in running:
                future.cancel()
            for job in list(self.started_jobs):
                self.started_jobs.pop(job).cleanup.close()

    def start_job(self, job: Job) -> bool:
        """Lock the job and upload its call. Return False if it has no draws for this session."""
        if job in self.started_jobs:
            return True
        if (lock := self.cache.try_lock(self.keys[job])) is None:
            return False
        with ExitStack() as stack:
            stack.callback(lock.release)
            self.load_draws(job)
            self.scheduler.set_pending(job, missing_positions := job.list_missing())
            if not missing_positions:
                return False
            try:
                payload = self.pool.upload(serialize_call(job.call))
            except Exception as error:  # Each library raises its own type.
                raise StateChangedError(f"it cannot be sent to a worker ({error})") from error
            stack.callback(self.pool.discard, payload)
            context = CallContext(
                digest=job.call.digest,
                inputs=self.inputs[job],
                working_directory=os.getcwd(),
                import_paths=sys.path[:],
                cache_directory=str(self.cache.directory),
                request_time=self.request_time,
            )
            self.started_jobs[job] = StartedJob(stack.pop_all(), payload, context)
        return True

    def wait_for_lock(self, progress: Progress) -> None:
        time.sleep(0.1)
        owner = self.cache.get_lock_owner(self.keys[next(iter(self.scheduler.pending))])
        if owner and time.time() - self.request_time > 1:
            progress.print_message(f"waiting for process {owner}, which computes the same runs")

    def save_result(self, job: Job, positions: list[int], result: Any) -> None:
        __tracebackhide__ = True
        if isinstance(result, Exception):
            raise result
        draw_ids = [get_draw_id(job, position) for position in positions]
        saved = self.cache.save_draws(self.keys[job], dict(zip(draw_ids, result, strict=True)))
        self.scheduler.record(job, positions, [saved[draw_id] for draw_id in draw_ids])
        if len(job.draws) == len(job.batch.seed_indices):
            self.started_jobs.pop(job).cleanup.close()
