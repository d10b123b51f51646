"""What a cacheable call depends on outside its own process, and the guard against anything else."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from pytest_claims.cache import sources
from pytest_claims.cache.errors import UndeclaredInputError
from pytest_claims.state import files, origins


class Inputs(NamedTuple):
    """Digests by path and by module name, and the values of environment variables."""

    files: Mapping[str, str]
    modules: Mapping[str, str]
    environment: Mapping[str, str | None]


def hash_inputs(
    paths: Iterable[str], module_names: Iterable[str], environment: Iterable[str]
) -> Inputs:
    for path in paths:
        if not os.path.exists(path):
            raise FileNotFoundError(
                f"@cacheable(files=...) names {path!r}, which does not exist; a relative path "
                f"starts at the working directory, {os.getcwd()}"
            )
    return Inputs(
        {path: files.hash_path(os.path.abspath(path)) for path in sorted(paths)},
        {name: sources.hash_module_source(name) for name in sorted(module_names)},
        {name: os.environ.get(name) for name in sorted(environment)},
    )


def refuse_input(argument: str, name: str) -> None:
    raise UndeclaredInputError(
        f"cacheable code read {name}, which it does not declare; add "
        f"@cacheable({argument}=[{name!r}]), or remove the declaration"
    )


@contextmanager
def guard_inputs(inputs: Inputs, start_time: float) -> Iterator[None]:
    """Refuse the user's reads of undeclared inputs. What the run itself wrote may be read back."""
    allowed_paths = [Path(path).resolve() for path in inputs.files]
    # Windows ignores the case of these names.
    allowed_names = {*map(os.path.normcase, inputs.environment)}

    def check_file(path: str, is_write: bool, frame: FrameType) -> None:
        if is_write or os.path.getmtime(path) > start_time:
            return
        candidates = Path(path), Path(path).resolve()
        is_declared = any(c.is_relative_to(parent) for c in candidates for parent in allowed_paths)
        if not is_declared and files.is_users_read(path, frame):
            refuse_input("files", path)

    environment_type: Any = type(os.environ)

    class GuardedEnvironment(environment_type):
        def __getitem__(self, name: str) -> str:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                frame = frame.f_back
            is_allowed = os.path.normcase(name) in allowed_names
            if not is_allowed and origins.is_local(str(frame.f_globals.get("__name__"))):
                refuse_input("environment", name)
            return super().__getitem__(name)

        def __setitem__(self, name: str, value: str) -> None:
            allowed_names.add(os.path.normcase(name))
            super().__setitem__(name, value)

    os.environ.__class__ = GuardedEnvironment
    try:
        with files.observe_files(check_file):
            yield
    finally:
        os.environ.__class__ = environment_type
