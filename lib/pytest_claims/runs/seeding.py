"""The name from which the seeds of a call are derived."""

import dataclasses
import hashlib
import inspect
import marshal
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from pytest_claims.state.hashing import (
    ATOM_TYPES,
    Node,
    StructuralHasher,
    is_cached_property,
    is_fixture,
    is_immutable,
    summarize_code,
    view_bytes,
)
from pytest_claims.state.origins import is_local
from pytest_claims.state.reach import read_cell

# By XXH3 digest, which takes a tenth of the time to compute.
_sha256_digests: dict[bytes, str] = {}


def compute_sha256(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def derive_seed(stream: object, index: object) -> int:
    return int(compute_sha256(stream, index), 16)


def format_rows(rows: list[Any]) -> str | None:
    """Return the tokens of tuples that hold equally many numbers, at a fifth of the usual cost."""
    if set(map(type, rows)) != {tuple} or len(lengths := set(map(len, rows))) > 1:
        return None
    if not set(map(type, chain.from_iterable(rows))) <= {bool, int, float}:
        return None
    return format_number_rows(marshal.dumps(rows, 2), *lengths)


@lru_cache(maxsize=1)
def format_number_rows(content: bytes, length: int) -> str:
    template = "\0".join([repr(("tuple", length)), *["%r"] * length])
    return "\0".join(map(template.__mod__, marshal.loads(content)))


def get_parameter_defaults(function: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        return {name: parameter.default for name, parameter in parameters.items()}
    return {}


def flatten_constants(constants: Any) -> Iterator[str]:
    """Yield the numbers and strings, which Python versions group in different ways."""
    for constant in constants:
        if isinstance(constant, slice):
            yield from flatten_constants((constant.start, constant.stop, constant.step))
        elif isinstance(constant, tuple | frozenset):
            yield from flatten_constants(constant)
        elif type(constant) in (int, float, str):
            yield repr(constant)


class SeedHasher(StructuralHasher):
    """Hashes the name of a function and those of its arguments that differ from their defaults.

    It omits code, module names and directories, so that a new option, an edit or a moved file
    changes no number. Any change to its tokens changes every published result.
    """

    def hash(self, root: Any) -> str:
        tokens: list[str] = []
        visited: dict[int, tuple[int, Any]] = {}
        pending = [root]
        while pending:
            value = pending.pop()
            if type(value) in ATOM_TYPES:
                is_absolute_path = type(value) is str and os.path.isabs(value)
                tokens.append(repr(os.path.basename(value) if is_absolute_path else value))
            elif isinstance(value, np.generic) and type(value.item()) in ATOM_TYPES:
                pending.append(value.item())
            elif id(value) in visited:
                tokens.append(repr(("again", visited[id(value)][0])))
            else:
                if not is_immutable(value):
                    visited[id(value)] = len(visited), value
                label, children = self.split(value)
                tokens.append(repr((label, len(children := list(children)))))
                if len(children) > 64 and (rows := format_rows(children)):
                    tokens.append(rows)
                else:
                    pending += reversed(children)
        text = "\0".join([*tokens, ""])
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]

    def select_non_default(self, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
        return [
            (name, values[name])
            for name in sorted(values)
            if defaults.get(name, dataclasses.MISSING) is dataclasses.MISSING
            or not (
                values[name] is defaults[name] or self.equals_default(values[name], defaults[name])
            )
        ]

    def equals_default(self, value: Any, default: Any) -> bool:
        # Hashing an attribute that leads back to its object would never end.
        is_comparable = default is not None and default is not inspect.Parameter.empty
        return is_comparable and self.hash(value) == self.hash(default)

    def split(self, value: Any) -> Node:
        kind = type(value)
        if is_fixture(value):
            return super().split(value)
        if kind in (set, frozenset):
            return kind.__name__, sorted(value, key=self.hash)
        if dataclasses.is_dataclass(kind):
            fields = [field for field in dataclasses.fields(value) if field.compare]
            values = {field.name: getattr(value, field.name, None) for field in fields}
            defaults = {
                field.name: factory() if callable(factory) else field.default
                for field in fields
                for factory in [field.default_factory]
            }
            return kind.__qualname__, self.select_non_default(values, defaults)
        if hasattr(kind, "_field_defaults"):
            return kind.__qualname__, self.select_non_default(value._asdict(), kind._field_defaults)
        if kind is partial:
            keywords = self.select_non_default(value.keywords, get_parameter_defaults(value.func))
            return "partial", [value.func, value.args, keywords]
        is_plain_class = (
            kind.__base__ is object
            and kind.__reduce_ex__ is object.__reduce_ex__
            and kind.__reduce__ is object.__reduce__
            and kind.__module__ not in sys.stdlib_module_names
        )
        if is_plain_class and hasattr(value, "__dict__"):
            defaults = get_parameter_defaults(kind)
            values = {n: v for n, v in vars(value).items() if not is_cached_property(kind, n)}
            return kind.__qualname__, self.select_non_default(values, defaults)
        return super().split(value)

    def split_instance(self, value: Any) -> Node:
        # Reducing an open file would read it.
        return ("file", ()) if hasattr(type(value), "fileno") else super().split_instance(value)

    def hash_array(self, array: np.ndarray) -> str:
        content = view_bytes(array)
        if (key := xxh3_128_digest(content)) not in _sha256_digests:
            _sha256_digests[key] = hashlib.sha256(content).hexdigest()
        return compute_sha256(array.dtype.descr, array.shape, _sha256_digests[key])

    def split_module(self, module: ModuleType) -> Node:
        return "module", ()

    def split_class(self, cls: type) -> Node:
        return cls.__qualname__, ()

    def split_function(self, function: FunctionType) -> Node:
        cells = map(read_cell, function.__closure__ or ())
        closure = [value for value in cells if not isinstance(value, type | ModuleType)]
        if not is_local(str(function.__globals__.get("__name__"))):
            # A library's decorator may keep a cache, which depends on the earlier draws.
            closure = [
                v for v in closure if callable(v) or type(v) in ATOM_TYPES or is_immutable(v)
            ]
        if function.__name__ != "<lambda>":
            return function.__qualname__, closure
        code = summarize_code(function.__code__)
        content = sorted(code.names), sorted(set(flatten_constants(code.constants)))
        return "lambda", [content, closure, function.__defaults__]
