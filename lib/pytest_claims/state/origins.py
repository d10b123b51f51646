"""Where code comes from: the user's own modules, installed libraries, or the standard library."""

import csv
import os
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_claims.cache.declarations import get_module_declaration

PLUGIN_NAME = "pytest_claims"


def is_submodule(value: Any, package_name: object) -> bool:
    return issubclass(type(value), ModuleType) and value.__name__.startswith(f"{package_name}.")


def get_top_level(module_name: str) -> str:
    return module_name.partition(".")[0]


@cache
def list_installed_files(directory: Path) -> set[Path]:
    """Return the files under `directory` that an installer has recorded, as with `pip --target`."""
    with suppress(OSError):
        records = [file.read_text("utf-8") for file in directory.glob("*.dist-info/RECORD")]
        rows = (row for record in records for row in csv.reader(record.splitlines()) if row)
        return {directory / row[0] for row in rows}
    return set()


def is_installed_file(file: str) -> bool:
    path = Path(file)
    if path.parent.suffix == ".dist-info" or {"site-packages", "dist-packages"} & {*path.parts}:
        return True
    return any(path in list_installed_files(directory) for directory in path.parents)


@cache
def is_standard_file(file: str) -> bool:
    # Homebrew's prefix is a symbolic link, and its import path holds the target.
    directories = sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "DLLs")
    is_inside = map(Path(file).resolve().is_relative_to, map(os.path.realpath, directories))
    return any(is_inside) and not is_installed_file(file)


@cache
def is_library_file(file: str) -> bool:
    return is_installed_file(file) or is_standard_file(file)


def find_spec(module_name: str) -> machinery.ModuleSpec | None:
    """Find a module without importing it or its parents."""
    if module_name in sys.modules:
        return getattr(sys.modules[module_name], "__dict__", {}).get("__spec__")
    parent_name = module_name.rpartition(".")[0]
    with suppress(ImportError, ValueError, KeyError):
        if not parent_name:
            return util.find_spec(module_name)
        if (parent := find_spec(parent_name)) and parent.submodule_search_locations:
            return machinery.PathFinder.find_spec(module_name, parent.submodule_search_locations)
    return None


def is_test_module(module_name: str) -> bool:
    return module_name.rpartition(".")[2].startswith(("test_", "conftest"))


def is_sent_by_value(module_name: str) -> bool:
    """Return whether a worker cannot import the module: a script, a notebook or a test file."""
    variables = getattr(sys.modules.get(module_name), "__dict__", {})
    if "@pytest_ar" not in variables or get_top_level(module_name) == PLUGIN_NAME:
        return module_name == "__main__"
    # pytest also rewrites the packages of installed plugins, even in a checkout that shadows them.
    is_importable = variables["__package__"] or is_library_file(variables["__file__"])
    return "@has_tests" in variables or is_test_module(module_name) or not is_importable


def is_local(module_name: str) -> bool:
    """Return whether the module is the user's own or a declared one, as opposed to a library."""
    top_level = get_top_level(module_name)
    if top_level == PLUGIN_NAME:
        return False
    if is_sent_by_value(module_name) or get_module_declaration(module_name) is not None:
        return True
    if (spec := find_spec(top_level)) is None:
        return True
    locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(not is_library_file(str(location)) for location in locations)


def resolve_import(name: str, members: Iterable[str], package: str | None) -> list[str]:
    """List the modules that `from name import members` may load. `name` may be relative."""
    with suppress(ImportError):
        parts = util.resolve_name(name, package).split(".")
        parents = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
        return parents + [f"{parents[-1]}.{member}" for member in members]
    return []
