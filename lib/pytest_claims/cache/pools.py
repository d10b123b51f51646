"""The clean processes that compute cacheable calls: this machine's cores, or a Dask cluster."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from pytest_claims.cache.errors import UncacheableError, build_crash_error
from pytest_claims.cache.worker import CallContext, handle_batch, initialize_worker
from pytest_claims.runs.calls import Batch
from pytest_claims.runs.values import load_items

THREAD_LIMITS = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
THREAD_LIMITS["VECLIB_MAXIMUM_THREADS"] = "1"


class LocalPool:
    def __init__(self, core_count: int) -> None:
        self.core_count = self.worker_count = core_count
        self.executor: Any = None
        self.payload_directory = TemporaryDirectory(ignore_cleanup_errors=True)

    def prepare(self, *, is_serial: bool) -> int:
        """Discard the previous request's payloads, and return the number of workers."""
        self.payload_directory.cleanup()
        self.payload_directory = TemporaryDirectory(ignore_cleanup_errors=True)
        if (worker_count := 1 if is_serial else self.core_count) != self.worker_count:
            self.stop()
            self.worker_count = worker_count
        return worker_count

    def upload(self, payload: bytes) -> Path:
        (file := Path(self.payload_directory.name, uuid4().hex)).write_bytes(payload)
        return file

    def submit(
        self, payload: Path | bytes, context: CallContext, call_index: int, batch: Batch
    ) -> Future[Any]:
        if self.executor is None:
            from joblib.externals.loky import ProcessPoolExecutor

            start_method = multiprocessing.get_start_method(allow_none=True)
            self.executor = ProcessPoolExecutor(
                self.worker_count,
                initializer=initialize_worker,
                initargs=(os.getpid(), start_method or multiprocessing.get_all_start_methods()[0]),
                env=THREAD_LIMITS,
            )
        return self.executor.submit(handle_batch, payload, context, call_index, batch)

    def stop(self) -> None:
        """End the workers. The next batch starts new ones."""
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)
        self.executor = None

    def close(self) -> None:
        self.stop()
        self.payload_directory.cleanup()


@cache
def get_cluster_pool(thread_id: int) -> LocalPool:
    multiprocessing.current_process().daemon = False  # A daemon may start no process.
    return LocalPool(1)


def handle_on_cluster(payload: bytes, context: CallContext, call_index: int, batch: Batch) -> Any:
    """Dask's tasks run in a thread of a daemon, so each thread hands its batches to a process."""
    pool = get_cluster_pool(threading.get_ident())
    is_used = pool.executor is not None
    try:
        result = pool.submit(payload, context, call_index, batch).result()
    except BrokenExecutor as error:
        result = build_crash_error(error)
    if isinstance(result, Exception):
        pool.stop()
    should_retry = is_used and isinstance(result, UncacheableError)
    return handle_on_cluster(payload, context, call_index, batch) if should_retry else result


class DaskPool:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client

            self.client = Client(address, timeout=5)
        except ImportError as error:
            raise ValueError("--claims-dask needs the package's extra `dask`") from error
        except (OSError, ValueError) as error:
            raise ValueError(f"--claims-dask: cannot reach {address}: {error}") from error
        self.serial_workers: list[str] = []

    def select_worker(self, test: Callable[[Any], bool], argument: Any) -> bool:
        """Send serial requests to the first worker on which `test(argument)` holds, if any."""
        results = self.client.run(test, argument)
        self.serial_workers = sorted(worker for worker in results if results[worker])[:1]
        return bool(self.serial_workers)

    def prepare(self, *, is_serial: bool) -> int:
        workers = self.serial_workers if is_serial and self.serial_workers else None
        self.executor = self.client.get_executor(pure=False, workers=workers)
        thread_count = sum(self.client.nthreads().values())
        return min(1, thread_count) if is_serial else thread_count

    def upload(self, payload: bytes) -> Any:
        return self.client.scatter(payload, hash=False) if len(payload) > 2**20 else payload

    def submit(
        self, payload: Any, context: CallContext, call_index: int, batch: Batch
    ) -> Future[Any]:
        # The cluster cannot read this machine's cache.
        batch = batch._replace(inputs=[load_items(run) for run in batch.inputs])
        return self.executor.submit(handle_on_cluster, payload, context, call_index, batch)

    def stop(self) -> None:
        """`handle_on_cluster` restarts a process after an error."""

    def close(self) -> None:
        self.client.close()
