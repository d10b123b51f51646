"""Where code comes from, and digests of source files, data files and installed distributions."""

import ast
import csv
import os
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module, machinery, metadata, util
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from pytest_claims.cache.declarations import get_module_declaration

PLUGIN_NAME = "pytest_claims"
# A larger file is identified by its size and its modification time.
MAX_HASHED_BYTES = 2**30
# A file modified more recently may change again within one tick of the file system's clock.
TIMESTAMP_RESOLUTION_SECONDS = 2


def hash_parts(*parts: object) -> str:
    return xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))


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
    directories = sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "DLLs")
    return any(map(Path(file).is_relative_to, directories)) and not is_installed_file(file)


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


def is_sent_by_value(module_name: str) -> bool:
    """Return whether a worker cannot import the module: a script, a notebook or a test file."""
    variables = getattr(sys.modules.get(module_name), "__dict__", {})
    if "@pytest_ar" not in variables or get_top_level(module_name) == PLUGIN_NAME:
        return module_name == "__main__"
    # pytest also rewrites the modules of installed plugins, which can be imported.
    stem = module_name.rpartition(".")[2]
    return stem.startswith(("test_", "conftest")) or not is_library_file(variables["__file__"])


def is_local(module_name: str) -> bool:
    """Return whether the module's code and variables are hashed, as opposed to its version."""
    top_level = get_top_level(module_name)
    if top_level == PLUGIN_NAME:
        return False
    if is_sent_by_value(module_name) or get_module_declaration(module_name) is not None:
        return True
    if (spec := find_spec(top_level)) is None:
        return True
    locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(not is_library_file(str(location)) for location in locations)


def import_modules(module_names: Iterable[str]) -> None:
    for name in module_names:
        # The draw repeats a failed import, and raises or handles the error itself.
        with suppress(Exception):
            import_module(name)


def resolve_import(name: str, members: Iterable[str], package: str | None) -> list[str]:
    """List the modules that `from name import members` may load. `name` may be relative."""
    with suppress(ImportError):
        parts = util.resolve_name(name, package).split(".")
        parents = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
        return parents + [f"{parents[-1]}.{member}" for member in members]
    return []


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


@lru_cache(maxsize=2**12)
def parse_source(file: str, version: tuple[int, ...]) -> tuple[str, list[tuple[str, list[str]]]]:
    """Return a digest that ignores comments and docstrings, and the file's import statements."""
    tree = ast.parse(Path(file).read_bytes())
    imports: list[tuple[str, list[str]]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            imports.append((name, [alias.name for alias in node.names]))
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
    return hash_parts(ast.dump(tree)), imports


def hash_source(file: str) -> str:
    return (
        parse_source(file, get_file_version(file))[0] if file.endswith(".py") else hash_path(file)
    )


def find_source(module_name: str) -> str | None:
    spec = find_spec(module_name)
    return spec.origin if spec and spec.has_location else None


def walk_imports(module_names: Iterable[str]) -> Iterator[str]:
    """Yield these modules and all that the local ones among them can import, transitively."""
    pending, visited = list(module_names), set()
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        if not is_local(name):
            yield get_top_level(name)
        elif spec := find_spec(name):
            yield name
            if (file := find_source(name)) and file.endswith(".py"):
                for statement in parse_source(file, get_file_version(file))[1]:
                    pending += resolve_import(*statement, spec.parent)


list_distributions_by_package = cache(metadata.packages_distributions)


@cache
def hash_library(top_level: str) -> str:
    """Hash an installed package by the checksums that its installer recorded, and its version."""
    if top_level == PLUGIN_NAME:
        return hash_parts(*map(hash_source, sorted(map(str, Path(__file__).parents[1].rglob("*.py")))))
    if top_level in sys.stdlib_module_names:
        return ""
    # Listing every distribution takes a second, so it is the second attempt.
    distributions = list(metadata.distributions(name=top_level)) or [
        metadata.distribution(name) for name in list_distributions_by_package().get(top_level, ())
    ]
    records = "\n".join(distribution.read_text("RECORD") or "" for distribution in distributions)
    lines = [line for line in records.splitlines() if line.startswith(top_level) and "=" in line]
    return hash_parts([distribution.version for distribution in distributions], sorted(lines))


def hash_module_source(module_name: str) -> str:
    if not is_local(module_name):
        return hash_library(get_top_level(module_name))
    return hash_source(file) if (file := find_source(module_name)) else ""
