"""What a run may return: numbers, arrays and tensors, or a tuple, named tuple or dict of them."""

import sys
from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_claims.runs.shipping import is_tensor


class Packed(NamedTuple):
    """A value as plain arrays. `kind` is "array", "tuple", "dict" or a named tuple's address."""

    kind: str
    arrays: Mapping[str, np.ndarray]


def as_array(value: Any) -> np.ndarray:
    """A copy, since a run may go on to change what it returned."""
    if is_tensor(value):
        return np.array(value.detach().cpu().numpy())
    if isinstance(value, list | tuple) and any(map(is_tensor, value)):
        return np.array([as_array(each) for each in value])
    return np.array(value)


def pack(value: Any) -> Packed:
    if isinstance(value, dict):
        kind, parts = "dict", value
    elif hasattr(value, "_asdict"):
        kind, parts = f"{type(value).__module__}:{type(value).__qualname__}", value._asdict()
    elif isinstance(value, tuple):
        kind, parts = "tuple", dict(enumerate(value))
    else:
        kind, parts = "array", {0: value}
    arrays = {str(name): as_array(part) for name, part in parts.items()}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError(f"a run returns numbers and arrays, or a tuple or dict of them: {value!r}")
    return Packed(kind, arrays)


def unpack(packed: Packed) -> Any:
    parts = {name: array[()] for name, array in packed.arrays.items()}
    if packed.kind == "dict":
        return parts
    if packed.kind in ("array", "tuple"):
        return parts["0"] if packed.kind == "array" else tuple(parts.values())
    # The cache names the class, so nothing is imported or called on its word.
    module, _, name = packed.kind.partition(":")
    known = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(known, type) and getattr(known, "_fields", None) == tuple(parts):
        return tuple.__new__(known, parts.values())
    return namedtuple("Result", parts)(**parts)


def join(values: Sequence[Packed], how: Any) -> Packed:
    """Combine each field of several values with `np.stack` or `np.concatenate`."""
    kind, first = values[0]
    return Packed(kind, {name: how([value.arrays[name] for value in values]) for name in first})
