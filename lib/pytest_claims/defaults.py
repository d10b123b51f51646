"""The settings that pytest's options and `Session` share, and their defaults."""

from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

ERROR_RATE = 0.001
CACHE_GB = 5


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


def get_default_directory(name: str) -> Path:
    return user_cache_path("pytest-claims") / name
