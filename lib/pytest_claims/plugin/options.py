"""The command-line options and their ini keys, validated before any work starts."""

import math
import os
import time
from pathlib import Path
from typing import Any

import pytest

from pytest_claims.defaults import CACHE_GB, ERROR_RATE, ExecutorOptions, get_default_directory
from pytest_claims.reports.files import require_writable

SCALES = {
    "quick": "claims that take seconds, offline, on a CPU",
    "slow": "claims at the paper's size on a CPU; they run only when -m asks for them",
    "gpu": "claims that need a CUDA device; they run only when -m asks for them",
}
# The lowest and the highest allowed value.
ERROR_RATES, LOOK_COUNTS = (1e-9, 0.2), (1, 10)
REPORT_KINDS = ("json", "html", "markdown")
# By option: its metavar (None for a switch), and its help.
OPTIONS = {
    "claim": ("ID", "check only this claim; repeatable, globs allowed"),
    "claims-list": (None, "list ids, statements and scales, with -v also run counts; no computing"),
    "claims-seed": ("N", "root seed (default: 0)"),
    "claims-error-rate": ("P", "how often a check's interval may miss (default: 0.001)"),
    "claims-max-looks": ("N", "measure an undecided claim at most N times (default: 3, rarely 4)"),
    "claims-controls": (None, "run the controls; green only if each is contradicted"),
    "claims-strict": (None, "fail a selected claim that could not run"),
    "claims-set": ("FIELD=VALUE", "override a field of the set-ups; repeatable"),
    "claims-draw": ("N", "repeat draw N of each request in this process, and print its result"),
    "claims-data": ("DIR", "directory of data sets (default: in the user's cache directory)"),
    "claims-cache": ("DIR", "directory of finished runs (default: in the user's cache directory)"),
    "claims-cache-limit": ("GB", "size beyond which cheap or old runs are dropped (default: 5)"),
    "claims-cache-clear": (None, "remove all cached runs first"),
    "claims-jobs": ("N", "worker processes (default: the usable cores)"),
    "claims-dask": ("ADDRESS", "send cacheable runs to this Dask scheduler"),
    **{f"claims-{kind}": ("FILE", f"write the {kind} report") for kind in REPORT_KINDS},
    "claims-figures": ("DIR", "write each figure as PDF and CSV, and each table as CSV and LaTeX"),
}
PATH_OPTIONS = {f"--{name}" for name, (metavar, _) in OPTIONS.items() if metavar in ("DIR", "FILE")}
REPEATABLE_OPTIONS = ("claim", "claims-set")


def register_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("claims", "scientific claims")
    for name, (metavar, help_text) in OPTIONS.items():
        key = name.replace("-", "_")
        if metavar is None:
            group.addoption(f"--{name}", action="store_true", default=None, help=help_text)
            parser.addini(key, help_text, type="bool", default=False)
        else:
            action = "append" if name in REPEATABLE_OPTIONS else "store"
            group.addoption(f"--{name}", action=action, metavar=metavar, help=help_text)
            ini_type: Any = "args" if name in REPEATABLE_OPTIONS else "string"
            parser.addini(key, help_text, type=ini_type)


def join_path_options(args: list[str]) -> list[str]:
    """Rewrite `--option PATH` as `--option=PATH`, for this plugin's options and existing paths."""
    joined: list[str] = []
    for arg in args:
        if joined and joined[-1] in PATH_OPTIONS and os.path.exists(arg):
            joined[-1] += f"={arg}"
        else:
            joined.append(arg)
    return joined


def get_value(config: pytest.Config, name: str) -> Any:
    key = name.replace("-", "_")
    try:
        return config.getini(key) if (value := config.getoption(key)) is None else value
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"ini key {key}: {error}") from error


def get_number(
    config: pytest.Config, name: str, kind: type, default: Any, low: float, high: float = math.inf
) -> Any:
    if (text := get_value(config, name)) == "":
        return default
    try:
        if low <= (number := kind(text)) <= high and math.isfinite(number):
            return number
    except ValueError:
        pass
    description = "an integer" if kind is int else "a number"
    limit = "up" if high == math.inf else f"to {high:g}"
    raise pytest.UsageError(f"--{name} takes {description} from {low:g} {limit}, not {text!r}")


def get_path(config: pytest.Config, name: str) -> Path | None:
    """A path is relative to the working directory if typed, and to the root directory in a file."""
    is_typed = config.getoption(name.replace("-", "_")) is not None
    base = config.invocation_params.dir if is_typed else config.rootpath
    return (
        (base / os.path.expanduser(text)).resolve() if (text := get_value(config, name)) else None
    )


def get_directory(config: pytest.Config, name: str, default_name: str) -> Path:
    directory = get_path(config, name)
    if directory and any(map(os.path.isfile, (directory, *directory.parents))):
        raise pytest.UsageError(f"--{name}: {directory} is not a directory")
    return directory or get_default_directory(default_name)


def get_report_paths(config: pytest.Config) -> dict[str, Path]:
    kinds = *REPORT_KINDS, "figures"
    paths = {kind: path for kind in kinds if (path := get_path(config, f"claims-{kind}"))}
    try:
        require_writable(paths, "--claims-")
    except ValueError as error:
        raise pytest.UsageError(str(error)) from error
    return paths


def read_executor_options(config: pytest.Config) -> ExecutorOptions:
    xdist_input = getattr(config, "workerinput", {})
    return ExecutorOptions(
        cache_directory=get_directory(config, "claims-cache", "runs"),
        cache_byte_limit=1e9 * get_number(config, "claims-cache-limit", float, CACHE_GB, low=0),
        start_time=xdist_input.get("claims_start_time", time.time()),
        job_count=get_number(config, "claims-jobs", int, 0, low=1),
        session_count=xdist_input.get("workercount", 1),
        dask_address=get_value(config, "claims-dask"),
        is_debugging=any(config.getoption(name, False) for name in ("usepdb", "trace")),
        repeated_draw=get_number(config, "claims-draw", int, None, low=0),
    )


def get_overrides(config: pytest.Config) -> dict[str, str]:
    overrides = {}
    for assignment in get_value(config, "claims-set"):
        name, separator, text = assignment.partition("=")
        if not (name and separator):
            raise pytest.UsageError(f"--claims-set takes FIELD=VALUE, not {assignment!r}")
        overrides[name.strip()] = text.strip()
    return overrides


class Options:
    def __init__(self, config: pytest.Config) -> None:
        self.overrides = get_overrides(config)
        self.patterns = get_value(config, "claim")
        self.is_listing = get_value(config, "claims-list")
        self.seed = get_number(config, "claims-seed", int, 0, low=0)
        self.error_rate = get_number(config, "claims-error-rate", float, ERROR_RATE, *ERROR_RATES)
        self.max_looks = get_number(config, "claims-max-looks", int, None, *LOOK_COUNTS)
        self.run_controls = get_value(config, "claims-controls")
        self.is_strict = get_value(config, "claims-strict")
        self.data_directory = get_directory(config, "claims-data", "data")
        self.clear_cache = get_value(config, "claims-cache-clear")
        self.executor = read_executor_options(config)
        self.report_paths = get_report_paths(config)
