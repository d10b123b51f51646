"""The files that draws read: their digests, who reads them, and whether draws share them."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path, PurePath
from types import FrameType, ModuleType
from typing import Any

from xxhash import xxh3_128

from pytest_claims.state.hashing import get_instance_attributes, hash_parts
from pytest_claims.state.origins import PLUGIN_NAME, is_library_file, is_local

# A larger file is identified by its size and its modification time.
MAX_HASHED_BYTES = 2**30
# A file modified more recently may change again within one tick of the file system's clock.
TIMESTAMP_RESOLUTION_SECONDS = 2
# A file's modification time lags the clock by up to this much.
CLOCK_TICK_SECONDS = 0.02
WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
# A loader's iterator holds a data set, which holds its root directory.
MAX_PATH_DEPTH, MAX_SEARCHED_ITEM_COUNT = 4, 64
# Called with the absolute path, whether it is written, and the frame that accesses it.
FileObserver = Callable[[str, bool, FrameType], None]

_observers: list[tuple[FileObserver, set[int | None]]] = []
_reentry = threading.local()


def get_file_version(file: str) -> tuple[int, ...]:
    """Return a value that changes whenever the content of `file` may have changed."""
    status = os.stat(file)
    is_recent = time.time() - status.st_ctime < TIMESTAMP_RESOLUTION_SECONDS
    changed_at = time.perf_counter_ns() if is_recent else status.st_ctime_ns
    return status.st_size, status.st_mtime_ns, status.st_ino, changed_at


@lru_cache(maxsize=2**17)
def hash_content(file: str, version: tuple[int, ...]) -> str:
    if version[0] > MAX_HASHED_BYTES:
        return hash_parts(*version[:2])
    digest = xxh3_128()
    with open(file, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def hash_path(path: str) -> str:
    """Hash the content of a file, or the names and contents of all files under a directory."""
    if not os.path.isdir(path):
        return hash_content(path, get_file_version(path))
    names = sorted(set(os.listdir(path)) - {"__pycache__"})
    return hash_parts(*((name, hash_path(os.path.join(path, name))) for name in names))


def notify_observers(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook. It cannot observe compiled readers or child processes."""
    if not _observers or event not in ("open", "exec", "ctypes.dlopen", "os.rename"):
        return
    name = getattr(args[0], "co_filename", None) if event == "exec" else args[event == "os.rename"]
    if not isinstance(name, str | bytes | os.PathLike) or getattr(_reentry, "is_active", False):
        return
    path = os.path.abspath(os.fsdecode(name))
    # Tracebacks and warnings read source files, and the kernel generates the others.
    if event == "open" and (path.endswith((".py", ".pyc")) or path.startswith(("/proc/", "/sys/"))):
        return
    is_write = event == "os.rename" or (event == "open" and bool(args[2] & WRITE_FLAGS))
    _reentry.is_active = True
    try:
        if is_write or (os.path.isfile(path) and not is_library_file(path)):
            for observer, unrelated_threads in _observers:
                if threading.get_ident() not in unrelated_threads:
                    observer(path, is_write, sys._getframe(1))
    finally:
        _reentry.is_active = False


@contextmanager
def observe_files(observer: FileObserver) -> Iterator[None]:
    """Observe the current thread, and the threads that it starts."""
    install_audit_hook(notify_observers)
    threads = {thread.ident for thread in threading.enumerate()}
    _observers.append((observer, threads - {threading.get_ident()}))
    try:
        yield
    finally:
        _observers.pop()


install_audit_hook = cache(sys.addaudithook)


def iterate_paths(value: Any, depth: int) -> Iterator[str]:
    """Yield the strings and paths in `value`. Code, such as a Numba function, is not searched."""
    if isinstance(value, str | PurePath):
        yield os.path.abspath(os.path.expanduser(str(value).replace("\0", "")))
    elif depth and not (callable(value) or isinstance(value, ModuleType)):
        items = value if isinstance(value, list | tuple | dict) else get_instance_attributes(value)
        if len(items) <= MAX_SEARCHED_ITEM_COUNT:
            for item in items.values() if isinstance(items, dict) else items:
                yield from iterate_paths(item, depth - 1)


def is_users_read(path: str, frame: FrameType | None) -> bool:
    """Return whether the user's code opens the file, or gave a library its path or a directory.

    Otherwise the library chose the path, as for its cache or its settings.
    """
    callee = None
    while frame and not is_local(module_name := str(frame.f_globals.get("__name__"))):
        if module_name.startswith(f"{PLUGIN_NAME}."):
            return False
        callee, frame = frame, frame.f_back
    if callee is None or frame is None:
        return callee is None
    values = [*callee.f_locals.values(), *frame.f_locals.values(), *frame.f_code.co_consts]
    values += map(frame.f_globals.get, frame.f_code.co_names)
    # These contain the libraries' files too.
    general_directories = {Path.home(), Path.cwd(), *Path.cwd().parents}
    candidates = {path, *map(str, set(Path(path).parents) - general_directories)}
    return any(not candidates.isdisjoint(iterate_paths(v, MAX_PATH_DEPTH)) for v in values)


class SharedFiles:
    """Finds the files that a draw reads as it found them, and that a draw rewrites afterwards.

    A draw may read back what it wrote itself, and all draws may read what the first downloaded.
    """

    def __init__(self) -> None:
        self.start_time = time.time()
        # Files from before the request, by their status when they were first read.
        self.old_versions: dict[str, object] = {}
        # Newer files, by their content when the previous draw ended.
        self.digests: dict[str, str | None] = {}
        self.inherited_digests: dict[str, str | None] = {}
        self.start_draw()

    def start_draw(self) -> None:
        self.draw_time = time.time()
        self.written_paths: set[str] = set()
        self.new_paths: set[str] = set()

    def record_access(self, path: str, is_write: bool, frame: FrameType) -> None:
        if is_write:
            self.written_paths.add(path)
        elif path not in self.old_versions and is_users_read(path, frame):
            modified_at = os.path.getmtime(path) + CLOCK_TICK_SECONDS
            if modified_at < self.start_time:
                self.old_versions[path] = get_status(path)
                return
            self.new_paths.add(path)
            if path not in self.written_paths and path not in self.inherited_digests:
                digest = hash_if_present(path)
                if modified_at < self.draw_time or digest == self.digests.get(path):
                    self.inherited_digests[path] = digest

    def finish_draw(self) -> tuple[str, ...]:
        """Return the files that the draw read, and that are newer than the request."""
        for path in self.new_paths - self.inherited_digests.keys():
            self.digests[path] = hash_if_present(path)
        return tuple(self.new_paths)

    def list_modified(self) -> list[str]:
        paths = [p for p, version in self.old_versions.items() if get_status(p) != version]
        return paths + [p for p, d in self.inherited_digests.items() if hash_if_present(p) != d]


def get_status(path: str) -> tuple[int, ...] | None:
    with suppress(OSError):
        return get_file_version(path)[:3]
    return None


def hash_if_present(path: str) -> str | None:
    with suppress(OSError):
        return hash_path(path)
    return None
