"""Finished draws on disk: a directory for each key, with a zip file for each group of draws.

Members are in marshal's format, which is read only after the zip's checksum has been verified, and
whose loading executes no code.
"""

import marshal
import os
import re
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile, ZipFile

from filelock import FileLock, Timeout

from pytest_claims.runs.calls import Draw
from pytest_claims.runs.errors import CorruptEntryError
from pytest_claims.runs.values import Encoded, get_kind

CACHE_FILE_PATTERN = re.compile(r"[0-9a-f]{32,64}\.(run|lock|pid|tmp)")
KEY_PATTERN = re.compile(r"[0-9a-f]{32}")
LIMIT_FILE_NAME = "pytest-claims-limit.txt"
SECONDS_PER_DAY = 86_400
# Larger arrays in a dict are read on access: the weights of a sweep would fill gigabytes.
MAX_EAGER_BYTES = 2**16
# What a damaged zip file raises. A lack of memory or of file descriptors is not among them.
CORRUPTION_ERRORS = (BadZipFile, EOFError, KeyError, RuntimeError, ValueError, zlib.error)


def read_member(file: Path, name: str) -> Any:
    try:
        # Windows cannot remove a file that is open.
        with open(file, "rb") as stream, suppress(OSError, *CORRUPTION_ERRORS):
            return marshal.loads(ZipFile(stream).read(name))
    except FileNotFoundError as error:
        raise CorruptEntryError(f"{file} was deleted; run again") from error
    remove_file(file)
    raise CorruptEntryError(f"{file} is damaged; run again")


@dataclass(frozen=True)
class StoredArray:
    file: Path
    member_name: str

    def load(self) -> Encoded:
        return read_member(self.file, self.member_name)


class Cache:
    """Draws that cannot be written stay in memory until the session ends."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.unsaved: dict[str, dict[Any, Draw]] = {}
        self.has_written = False

    def load_draws(
        self, key: str, is_current: Callable[[Any], bool] = lambda digests: True
    ) -> dict[Any, Draw]:
        """Return the intact draws under `key` whose `module_digests` are current, by their ids."""
        draws = {i: d for i, d in self.unsaved.get(key, {}).items() if is_current(d.module_digests)}
        for file in sorted((self.directory / key).glob("*.run")):
            with suppress(CorruptEntryError, PermissionError):
                stored_key, records, members = read_member(file, "draws")
                group = attach_members(file, records, members) if stored_key == key else {}
                if all(map(is_current, {draw.module_digests for draw in group.values()})):
                    draws |= group
                    with suppress(OSError):
                        os.utime(file)
        return draws

    def save_draws(self, key: str, draws: Mapping[Any, Draw]) -> Mapping[Any, Draw]:
        """Write a group of draws, and return them with their large arrays left on disk."""
        file = self.directory / key / f"{uuid4().hex}.run"
        temporary_file = file.with_suffix(".tmp")
        records: dict[Any, tuple[Any, ...]] = {}
        members: list[tuple[Any, Any]] = []
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with ZipFile(temporary_file, "w") as archive:
                for draw_id, draw in draws.items():
                    if get_kind(draw.value) == "dict":
                        draw = draw._replace(value=("dict", items := dict(draw.value[1])))
                        for name, item in items.items():
                            if is_large_array(item):
                                archive.writestr(str(len(members)), marshal.dumps(item))
                                members.append((draw_id, name))
                                items[name] = None
                    records[draw_id] = tuple(draw)
                archive.writestr("draws", marshal.dumps((key, records, members)))
                seconds = sum(draw.seconds for draw in draws.values())
                archive.writestr("seconds", marshal.dumps(seconds))
            temporary_file.replace(file)
        except OSError:
            if not self.unsaved:
                message = f"runs are not cached: {self.directory} is full or read-only"
                warnings.warn(message, stacklevel=1)
            self.unsaved.setdefault(key, {}).update(draws)
            return draws
        finally:
            remove_file(temporary_file)
        self.has_written = True
        return attach_members(file, records, members)

    def remove_draws(self, key: str) -> None:
        self.unsaved.pop(key, None)
        for file in (self.directory / key).glob("*.run"):
            remove_file(file)

    def try_lock(self, key: str) -> FileLock | None:
        """Return None while another session is computing draws under `key`."""
        lock = FileLock(self.directory / f"{key}.lock", blocking=False)
        # A cache that cannot be written or locked costs time, but no result.
        with suppress(OSError, NotImplementedError):
            try:
                lock.acquire()
            except Timeout:
                # Without `flock`, even a lock that no process knows seems to be taken.
                with FileLock(self.directory / f"{os.getpid():032x}.lock", blocking=False):
                    return None
            (self.directory / f"{key}.pid").write_text(str(os.getpid()))
        return lock

    def get_lock_owner(self, key: str) -> str:
        with suppress(OSError):
            return (self.directory / f"{key}.pid").read_text()
        return ""

    def save_size_limit(self, byte_count: float) -> None:
        with suppress(OSError):
            self.directory.mkdir(parents=True, exist_ok=True)
            (self.directory / LIMIT_FILE_NAME).write_text(str(byte_count))

    def load_size_limit(self) -> float:
        """Return the limit that pytest last used for this cache, or 0."""
        with suppress(OSError, ValueError):
            return float((self.directory / LIMIT_FILE_NAME).read_text())
        return 0.0

    def list_key_directories(self) -> list[Path]:
        return [path for path in self.directory.glob("*") if KEY_PATTERN.fullmatch(path.name)]

    def iterate_files(self) -> Iterator[tuple[Path, os.stat_result]]:
        """Yield the cache's own files. Nothing else in its directory is ever touched."""
        for directory in (self.directory, *self.list_key_directories()):
            for file in directory.glob("*"):
                if CACHE_FILE_PATTERN.fullmatch(file.name):
                    with suppress(OSError):
                        yield file, file.stat()

    def prune(self, byte_limit: float) -> None:
        """Keep the groups that fit in `byte_limit`, in order of retention score."""
        groups = []
        for file, status in self.iterate_files():
            if file.suffix == ".run":
                groups.append((file, status))
            elif time.time() - status.st_mtime > SECONDS_PER_DAY:
                remove_file(file)
        if sum(status.st_size for _, status in groups) <= byte_limit:
            return
        for file, status in sorted(groups, key=lambda group: -compute_retention_score(*group)):
            if status.st_size > byte_limit:
                remove_file(file)
            else:
                byte_limit -= status.st_size
        for directory in self.list_key_directories():
            with suppress(OSError):
                directory.rmdir()


def is_large_array(item: Encoded) -> bool:
    return type(item) is tuple and item[0] == "array" and len(item[1]) > MAX_EAGER_BYTES


def attach_members(
    file: Path, records: Mapping[Any, tuple[Any, ...]], members: list[tuple[Any, Any]]
) -> dict[Any, Draw]:
    draws = {draw_id: Draw(*record) for draw_id, record in records.items()}
    for index, (draw_id, name) in enumerate(members):
        draws[draw_id].value[1][name] = StoredArray(file, str(index))
    return draws


def remove_file(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def compute_retention_score(file: Path, status: os.stat_result) -> float:
    """Return the seconds of computation per byte, halved for each week without use."""
    week_count = (time.time() - status.st_mtime) / (7 * SECONDS_PER_DAY)
    with suppress(CorruptEntryError, OSError):
        return read_member(file, "seconds") / status.st_size * 0.5**week_count
    return 0.0
