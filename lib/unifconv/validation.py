"""Validation of users' arguments, so that bad values fail before any work."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import psutil

CGROUP_FILES = ("{}/memory.max", "memory/{}/memory.limit_in_bytes")


class UnavailableError(RuntimeError):
    """Data or hardware is missing. The attribute gives a claim the verdict `not-run`."""

    __not_run__ = True


def to_numpy(values: Any) -> np.ndarray:
    """Convert an array or a tensor. NumPy has no bfloat16, so short floats become float32."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    is_short_float = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_short_float else values).detach().cpu().numpy()


def require_positive(setup: object = None, *fields: str, **named: Any) -> None:
    for field, value in ({field: getattr(setup, field) for field in fields} | named).items():
        values = np.ravel(value) if isinstance(value, tuple | np.ndarray) else (value,)
        if not all(0 < number < math.inf for number in values):
            raise ValueError(f"{field} must be positive and finite, not {value!r}")


def require_choice(setup: object, field: str, *choices: str) -> None:
    if (value := getattr(setup, field)) not in choices:
        raise ValueError(f"{field} must be one of {', '.join(choices)}, not {value!r}")


def read_cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits of this process's control groups, which containers and Slurm set."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = PurePosixPath(line.split(":", 2)[2].lstrip("/"))
            for directory, name in product((group, *group.parents), CGROUP_FILES):
                with suppress(OSError, ValueError):  # "max" means no limit.
                    yield int((root / "sys/fs/cgroup" / name.format(directory)).read_text())


@cache
def get_memory_limit() -> int:
    # Slurm counts in MiB, and 0 stands for the whole node. The limit changes no result, so it is
    # read through the standard library, which makes it no input of a cached run.
    slurm_limit = os.path.expandvars("$SLURM_MEM_PER_NODE")
    limits = [int(slurm_limit) * 2**20] if slurm_limit.isdigit() and int(slurm_limit) else []
    return min([psutil.virtual_memory().total, *limits, *read_cgroup_limits()])


def require_memory(description: str, byte_count: float) -> None:
    """Refuse a `byte_count` that does not fit in memory, before the kernel kills the process."""
    if byte_count > (total := get_memory_limit()):
        raise MemoryError(
            f"{description} needs {byte_count / 2**30:,.1f} GiB of memory; this process has "
            f"{total / 2**30:,.1f}"
        )
