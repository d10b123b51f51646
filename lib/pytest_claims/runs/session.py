"""The same runs from the same cache, in a script or a notebook."""

import sys
import time
from os import PathLike
from pathlib import Path
from typing import Self

from pytest_claims.cache.storage import Cache
from pytest_claims.defaults import CACHE_GB, ExecutorOptions, get_default_directory
from pytest_claims.runs.executor import Executor
from pytest_claims.runs.runs import Runs
from pytest_claims.runs.sweeps import Grid, Sweep, SweepResult, run_sweep
from pytest_claims.verification.verify import Verify


class Session:
    """A context manager with `runs` and `sweep`.

    Args:
        seed: The root seed, as in `--claims-seed`.
        cache: The cache directory, as in `--claims-cache`.
        data: The data directory, as in `--claims-data`.
        jobs: The number of worker processes, as in `--claims-jobs`.
    """

    def __init__(
        self,
        seed: int = 0,
        cache: str | PathLike[str] | None = None,
        data: str | PathLike[str] | None = None,
        jobs: int | None = None,
    ) -> None:
        if seed != int(seed) or seed < 0:
            raise ValueError(f"seed must be an integer from 0, not {seed!r}")
        if jobs is not None and jobs < 1:
            raise ValueError(f"jobs must be an integer from 1, not {jobs!r}")
        self.seed = int(seed)
        self.data_directory = Path(data or get_default_directory("data")).expanduser().resolve()
        cache_directory = Path(cache or get_default_directory("runs")).expanduser().resolve()
        byte_limit = max(1e9 * CACHE_GB, Cache(cache_directory).load_size_limit())
        options = ExecutorOptions(cache_directory, byte_limit, time.time(), jobs or 0)
        self.executor = Executor(options, sys.stderr)

    @property
    def runs(self) -> Runs:
        # A new object each time: a cell that is executed twice must get the same draws.
        return Runs(self.executor, Verify(), self.seed, "runs")

    def sweep(self, sweep: Sweep | Grid) -> SweepResult:
        """Compute every run of `sweep`, as the `sweep` fixture does."""
        return run_sweep(self.runs, self.data_directory, sweep)

    def close(self) -> None:
        self.executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
