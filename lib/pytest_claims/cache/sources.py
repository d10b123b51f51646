"""Digests of source files, data files and installed distributions."""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from pytest_claims.state.files import get_file_version, hash_path
from pytest_claims.state.hashing import hash_parts
from pytest_claims.state.origins import (
    PLUGIN_NAME,
    find_spec,
    get_top_level,
    is_local,
    resolve_import,
)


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
        # Statistics and reports have no part in a draw.
        root = Path(__file__).parents[1]
        files = (file for name in ("cache", "runs", "state") for file in root.glob(f"{name}/*.py"))
        return hash_parts(*map(hash_source, sorted(map(str, files))))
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
