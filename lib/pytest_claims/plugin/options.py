"""The command-line options and their ini keys, validated before any work starts."""

import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_claims.defaults import CACHE_GB, ERROR_RATE, get_default_directory

SCALES = {
    "quick": "claims that take seconds, offline, on a CPU",
    "slow": "claims at the paper's size on a CPU; they run only when -m asks for them",
    "gpu": "claims that need a CUDA device; they run only when -m asks for them",
}
MAX_ERROR_RATE, MAX_LOOK_COUNT = 0.2, 10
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


@dataclass(frozen=True)
class Options:
    patterns: list[str]
    is_listing: bool
    seed: int
    error_rate: float
    max_looks: int | None
    run_controls: bool
    is_strict: bool
    overrides: dict[str, str]
    repeated_draw: int | None
    data_directory: Path
    cache_directory: Path
    cache_byte_limit: float
    clear_cache: bool
    job_count: int
    dask_address: str
    report_paths: dict[str, Path]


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
    paths = {kind: path for kind in REPORT_KINDS if (path := get_path(config, f"claims-{kind}"))}
    if len(set(paths.values())) < len(paths):
        raise pytest.UsageError("each report needs a file of its own")
    for kind, path in paths.items():
        require_writable(f"--claims-{kind}", path)
    if directory := get_path(config, "claims-figures"):
        require_writable("--claims-figures", directory / "figure.pdf")
        paths["figures"] = directory
    return paths


def require_writable(option: str, file: Path) -> None:
    try:
        # Reports are renamed into place, which would destroy a device or a pipe.
        if file.exists() and not file.is_file():
            raise OSError("it is not a regular file")
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise pytest.UsageError(f"{option}: cannot write {file}: {error}") from error


def read_options(config: pytest.Config) -> Options:
    overrides = {}
    for assignment in get_value(config, "claims-set"):
        name, separator, text = assignment.partition("=")
        if not (name and separator):
            raise pytest.UsageError(f"--claims-set takes FIELD=VALUE, not {assignment!r}")
        overrides[name.strip()] = text.strip()
    return Options(
        patterns=get_value(config, "claim"),
        is_listing=get_value(config, "claims-list"),
        seed=get_number(config, "claims-seed", int, 0, low=0),
        error_rate=get_number(config, "claims-error-rate", float, ERROR_RATE, 1e-9, MAX_ERROR_RATE),
        max_looks=get_number(config, "claims-max-looks", int, None, low=1, high=MAX_LOOK_COUNT),
        run_controls=get_value(config, "claims-controls"),
        is_strict=get_value(config, "claims-strict"),
        overrides=overrides,
        repeated_draw=get_number(config, "claims-draw", int, None, low=0),
        data_directory=get_directory(config, "claims-data", "data"),
        cache_directory=get_directory(config, "claims-cache", "runs"),
        cache_byte_limit=1e9 * get_number(config, "claims-cache-limit", float, CACHE_GB, low=0),
        clear_cache=get_value(config, "claims-cache-clear"),
        job_count=get_number(config, "claims-jobs", int, 0, low=1),
        dask_address=get_value(config, "claims-dask"),
        report_paths=get_report_paths(config),
    )
