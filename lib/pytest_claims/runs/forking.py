"""Executes undeclared code in workers that are forked from the caller for one request.

A worker's first draw sees exactly the caller's state. Its later draws are kept only if no state
leaked into them: the digests of the calls must be unchanged, and a replay in a new fork must give
the same results. Otherwise each draw gets its own fork.
"""

import gc
import marshal
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import psutil

from pytest_claims.cache import processes, sources
from pytest_claims.cache.declarations import get_module_declaration
from pytest_claims.cache.keys import StateHasher
from pytest_claims.cache.scheduler import Scheduler
from pytest_claims.runs.calls import Draw, Job, execute_batch, limit_threads
from pytest_claims.runs.errors import ForkError, convert_error
from pytest_claims.runs.progress import Progress

# A worker that uses less than this fraction of a core for this long is taken to be deadlocked.
IDLE_TIMEOUT_SECONDS, MIN_CPU_FRACTION = 10.0, 0.05
# Longer draws get a fork each. The first draw of a worker may include imports and compilation.
LONG_FIRST_DRAW_SECONDS, LONG_DRAW_SECONDS = 30.0, 1.0
MAX_REPLAY_COUNT, MAX_REPLAY_SECONDS = 8, 0.05
# Threading runtimes end the process with these signals when they detect a fork.
FORK_SIGNALS = (signal.SIGTERM, signal.SIGABRT)


def flush_files(jobs: Iterable[Job]) -> None:
    open_files = (file for job in jobs for file in job.call.reach.open_files.values())
    for file in (sys.stdout, sys.stderr, *open_files):
        with suppress(OSError, ValueError, AttributeError):
            file.flush()


def serve_batches(connection: Connection, jobs: Sequence[Job]) -> None:
    """Answer each batch with its draws and the new modules, and None with the check for leaks."""
    executed_jobs: set[Job] = set()
    while True:
        message, known_modules = connection.recv(), set(sys.modules)
        result: Any
        try:
            if message is None:
                hasher = StateHasher()
                result = all(job.call.is_unchanged(hasher) for job in executed_jobs)
            else:
                job_index, positions = message
                executed_jobs.add(job := jobs[job_index])
                result = execute_batch(job.call, job.batch.select(positions))
        except BaseException as error:  # sys.exit() in a run is a failure too.
            is_from_fork = "fork" in str(error).lower() or isinstance(error, ChildProcessError)
            result = ForkError(str(error)) if is_from_fork else convert_error(error)
        flush_files(executed_jobs if message is None else [job])
        new_modules = [name for name in list(sys.modules) if name not in known_modules]
        connection.send((result, new_modules, processes.has_children()))


class ForkedWorker:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.connection, child_connection = Pipe()
        self.task: tuple[Job, list[int]] | None = None
        self.first_draw_seconds: float | None = None
        self.cpu_seconds: float | None = None
        self.has_shared_state = self.may_have_children = False
        flush_files(jobs)
        parent_id = os.getpid()
        # Python warns of any fork with threads running; `check_progress` covers that hazard.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")
            if (process_id := os.fork()) == 0:
                try:
                    gc.freeze()
                    processes.reopen_inherited_files()
                    processes.exit_with_process(parent_id)
                    serve_batches(child_connection, jobs)
                finally:
                    os._exit(1)
        child_connection.close()
        self.process = psutil.Process(process_id)

    def send(self, message: tuple[int, list[int]] | None) -> None:
        self.check_time, self.cpu_seconds = time.monotonic(), None
        self.may_have_children = True
        with suppress(OSError):  # `receive` reports a worker that has ended.
            self.connection.send(message)

    def receive(self) -> tuple[Any, list[str]]:
        with suppress(EOFError, OSError):
            if self.connection.poll():
                result, module_names, self.may_have_children = self.connection.recv()
                return result, module_names
        exit_code = int(self.process.wait())
        cause = processes.describe_exit_code(exit_code)
        # Any other crash could end the calling process too, if the draw were repeated there.
        if -exit_code in FORK_SIGNALS:
            raise ForkError(f"a forked worker ended with {cause}")
        raise processes.build_crash_error(cause)

    def check_progress(self) -> None:
        """Raise if the worker has ended, or if it and its descendants have been idle."""
        elapsed = time.monotonic() - self.check_time
        if elapsed < (
            IDLE_TIMEOUT_SECONDS / 10 if self.cpu_seconds is None else IDLE_TIMEOUT_SECONDS
        ):
            return
        if self.process.status() == psutil.STATUS_ZOMBIE:
            self.receive()
        cpu_seconds = processes.measure_cpu_seconds(self.process)
        used = None if self.cpu_seconds is None else abs(cpu_seconds - self.cpu_seconds)
        if used is not None and used < MIN_CPU_FRACTION * elapsed:
            raise ForkError(f"a forked worker was idle for {elapsed:.0f} seconds")
        self.check_time, self.cpu_seconds = time.monotonic(), cpu_seconds

    def stop(self) -> None:
        if self.may_have_children:
            processes.terminate_descendants(self.process)
        with suppress(psutil.Error):
            self.process.kill()
            # Freeing its memory takes as long as a fork, so the caller does not wait for that.
            threading.Thread(target=self.process.wait, daemon=True).start()
        self.connection.close()


class ForkExecutor:
    """Completes the jobs of one request."""

    def __init__(self, jobs: Sequence[Job], worker_count: int, progress: Progress) -> None:
        self.jobs, self.worker_count, self.progress = jobs, worker_count, progress
        self.job_indices = {job: index for index, job in enumerate(jobs)}
        self.workers: list[ForkedWorker] = []
        # The draws that were not the first in their worker, and are not yet verified.
        self.unverified: list[tuple[Job, int]] = []
        self.is_isolated = self.has_leak = False
        self.new_modules: list[str] = []
        self.imported_modules: set[str] = set()
        # Forks inherit the limit, which takes longer to set than a fork does.
        self.thread_limit: ExitStack | None = None

    def execute(self) -> None:
        __tracebackhide__ = True
        try:
            while not self.run_workers():
                self.discard_unverified()
            if self.unverified and (self.has_leak or not self.replay()):
                self.discard_unverified()
                self.is_isolated = True
                self.execute()
        except ForkError:
            self.discard_unverified()
            raise
        finally:
            self.stop_workers()
            self.release_thread_limit()

    def release_thread_limit(self) -> None:
        if self.thread_limit:
            self.thread_limit.close()
        self.thread_limit = None

    def discard_unverified(self) -> None:
        self.stop_workers()
        while self.unverified:
            job, position = self.unverified.pop()
            del job.draws[position]

    def stop_workers(self) -> None:
        while self.workers:
            self.workers.pop().stop()

    def start_worker(self) -> ForkedWorker:
        # Later forks then need not repeat the imports of earlier draws.
        self.import_new_modules()
        if self.thread_limit is None:
            self.thread_limit = ExitStack()
            self.thread_limit.enter_context(limit_threads())
        self.workers.append(worker := ForkedWorker(self.jobs))
        return worker

    def import_new_modules(self) -> None:
        if self.new_modules:  # A library would keep the limit under which it is imported.
            self.release_thread_limit()
        self.imported_modules.update(self.new_modules)
        sources.import_modules(self.new_modules)
        self.new_modules = []

    def wait_for_worker(self) -> tuple[ForkedWorker, Any]:
        while not (ready := wait([worker.connection for worker in self.workers], timeout=0.25)):
            self.progress.update()
            for worker in self.workers:
                worker.check_progress()
        worker = next(worker for worker in self.workers if worker.connection in ready)
        result, module_names = worker.receive()
        self.new_modules += [name for name in module_names if name not in self.imported_modules]
        return worker, result

    def run_workers(self) -> bool:
        """Compute the missing draws. Return False if the workers must be started again."""
        __tracebackhide__ = True
        scheduler = Scheduler(self.jobs, self.worker_count, self.progress)
        while scheduler.pending or self.workers:
            while scheduler.pending and len(self.workers) < self.worker_count:
                self.assign_batch(self.start_worker(), scheduler)
            worker, result = self.wait_for_worker()
            if isinstance(result, Exception):
                if not worker.has_shared_state or isinstance(result, ForkError):
                    raise result
                # An earlier draw may have caused the error.
                self.is_isolated = True
                return False
            if worker.task is None:
                self.has_leak |= not result
            elif self.include_new_modules(result):
                return False
            else:
                scheduler.record(*worker.task, result)
                if self.continue_worker(worker, result, scheduler):
                    continue
            self.workers.remove(worker)
            worker.stop()
        return True

    def assign_batch(self, worker: ForkedWorker, scheduler: Scheduler) -> None:
        is_first = worker.first_draw_seconds is None
        is_finished = self.is_isolated and not is_first
        worker.task = None if is_finished else scheduler.pop_batch(is_single=is_first)
        worker.has_shared_state = not is_first
        worker.send(worker.task and (self.job_indices[worker.task[0]], worker.task[1]))

    def continue_worker(
        self, worker: ForkedWorker, draws: list[Draw], scheduler: Scheduler
    ) -> bool:
        """Send the next batch or the check for leaks. Return False if neither is needed."""
        assert worker.task is not None
        (job, positions), seconds = worker.task, draws[0].seconds
        if worker.first_draw_seconds is None:
            worker.first_draw_seconds = seconds
            self.is_isolated |= seconds > LONG_FIRST_DRAW_SECONDS
            if self.is_isolated or not scheduler.pending:
                return False
        else:
            self.unverified += [(job, position) for position in positions]
            self.is_isolated |= seconds > max(LONG_DRAW_SECONDS, worker.first_draw_seconds / 2)
        self.assign_batch(worker, scheduler)
        return True

    def include_new_modules(self, draws: list[Draw]) -> bool:
        """Import what the draws imported, if that has state or a generator. Return whether so."""
        local_names = [
            name
            for name in self.new_modules
            if get_module_declaration(name) is None
            and sources.find_spec(sources.get_top_level(name))
            and sources.is_local(name)
        ]
        if not (local_names or (self.new_modules and not all(draw.is_seeded for draw in draws))):
            return False
        self.import_new_modules()
        hasher = StateHasher()
        for job in self.jobs:
            job.call = job.call.include_imports(hasher, local_names)
        return True

    def replay(self) -> bool:
        """Repeat the last draws in reverse order in a new fork, and return whether they agree."""
        worker, seconds = self.start_worker(), 0.0
        for job, position in self.unverified[: -MAX_REPLAY_COUNT - 1 : -1]:
            worker.send((self.job_indices[job], [position]))
            _, result = self.wait_for_worker()
            original = job.draws[position]
            if isinstance(result, Exception) or not is_equal(result[0], original):
                return False
            if (seconds := seconds + original.seconds) > MAX_REPLAY_SECONDS:
                break
        return True


def is_equal(first: Draw, second: Draw) -> bool:
    """Compare the bytes of two results, so that NaN equals NaN."""
    return marshal.dumps(first.value, 2) == marshal.dumps(second.value, 2)
