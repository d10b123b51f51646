"""What a cacheable call depends on outside its own process: files, source and libraries."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pytest_claims.cache import sources
from pytest_claims.runs.calls import Call
from pytest_claims.runs.errors import UndeclaredFileError

SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share/fonts")
# What the import system, packaging tools and Hypothesis keep inside a project.
TOOL_DIRECTORY_SUFFIXES = ("__pycache__", ".egg-info", ".dist-info", ".hypothesis")
WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_EXCL


class Inputs(NamedTuple):
    """Digests by path and by module name, and the values of environment variables."""

    files: Mapping[str, str]
    modules: Mapping[str, str]
    environment: Mapping[str, str | None]


def hash_inputs(
    files: Iterable[str], module_names: Iterable[str], environment: Iterable[str]
) -> Inputs:
    for file in files:
        if not os.path.exists(file):
            raise FileNotFoundError(
                f"@cacheable(files=...) names {file!r}, which does not exist; a relative path "
                f"starts at the working directory, {os.getcwd()}"
            )
    return Inputs(
        {file: sources.hash_path(os.path.abspath(file)) for file in sorted(files)},
        {name: sources.hash_module_source(name) for name in sorted(module_names)},
        {name: os.environ.get(name) for name in sorted(environment)},
    )


def collect_inputs(call: Call) -> Inputs:
    hashed_names = {module.__name__ for module in call.modules}
    imports = sources.walk_imports(call.reach.imports - hashed_names)
    module_names = {"numpy", sources.PLUGIN_NAME, *imports}
    return hash_inputs(call.reach.files, module_names, call.reach.environment)


class FileGuard:
    """An audit hook that refuses to read or execute a user's file that is not declared.

    It cannot observe compiled readers or child processes.
    """

    def __init__(self) -> None:
        self.allowed_paths: list[Path] | None = None
        self.start_time = 0.0
        self.unrelated_threads: set[int | None] = set()
        sys.addaudithook(self.audit)

    @contextmanager
    def watch(self, allowed_paths: Iterable[str], start_time: float) -> Iterator[None]:
        """Files modified after `start_time` are outputs of the run, and may be read back."""
        threads = {thread.ident for thread in threading.enumerate()}
        self.unrelated_threads, self.start_time = threads - {threading.get_ident()}, start_time
        self.allowed_paths = [Path(path).resolve() for path in allowed_paths]
        try:
            yield
        finally:
            self.allowed_paths = None

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in ("open", "exec") or self.allowed_paths is None:
            return
        if event == "exec":
            name = getattr(args[0], "co_filename", "")
        elif (
            isinstance(args[0], int)
            or args[2] & WRITE_FLAGS
            or (name := os.fsdecode(args[0])).endswith((".py", ".pyc"))
        ):
            return
        is_own_thread = threading.get_ident() not in self.unrelated_threads
        if is_own_thread and not sources.is_library_file(name) and self.is_undeclared(name):
            raise UndeclaredFileError(
                f"cacheable code read {name}, which it does not declare; add "
                f"@cacheable(files=[{name!r}]), or remove the declaration"
            )

    def is_undeclared(self, name: str) -> bool:
        if not os.path.isfile(name) or os.path.getmtime(name) > self.start_time:
            return False
        paths = Path(os.path.abspath(name)), Path(name).resolve()
        # Libraries keep their caches and settings in hidden directories of the home directory.
        home_entries = [path for path in Path.home().glob(".*") if path not in Path.cwd().parents]
        caches = [
            value for key, value in os.environ.items() if key.endswith("_CACHE_DIR") and value
        ]
        exempt = (*(self.allowed_paths or ()), *SYSTEM_DIRECTORIES, *home_entries, *caches)
        if any(part.endswith(TOOL_DIRECTORY_SUFFIXES) for part in paths[0].parts):
            return False
        return not any(path.is_relative_to(parent) for path in paths for parent in exempt)


get_file_guard = cache(FileGuard)
