"""Results as built-in types, which can be sent, compared and stored without pickle.

A number or a string encodes itself. Anything else is a tuple whose first item is its kind. A large
item of a dict in the cache is an object whose `load()` returns its encoding.
"""

import sys
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from pytest_claims.state.hashing import is_tensor

Encoded = Any
SCALAR_TYPES: tuple[type, ...] = (bool, int, float, complex, str)


def to_array(value: Any) -> np.ndarray:
    """Convert numbers, arrays, tensors and lists of them. NumPy's float32 holds any bfloat16."""
    if is_tensor(value):
        tensor = value.detach().cpu()
        try:
            return tensor.numpy()
        except TypeError:
            return tensor.to_dense().float().numpy()
    if isinstance(value, list | tuple) and "torch" in sys.modules:
        is_nested = any(is_tensor(item) or isinstance(item, list | tuple) for item in value)
        value = [to_array(item) for item in value] if is_nested else value
    return np.asarray(value)


def encode_key(key: Any, path: str) -> Any:
    if isinstance(key, tuple):
        return tuple(encode_key(part, path) for part in key)
    key = key.item() if isinstance(key, np.generic) else key
    for kind in SCALAR_TYPES:
        if isinstance(key, kind):
            return str.__str__(key) if kind is str else kind(key)
    if key is not None:
        raise TypeError(f"{path} has the key {key!r}; use numbers, strings or tuples of them")
    return key


def encode(value: Any, path: str = "result") -> Encoded:
    """Encode a copy of `value`. `path` names it in error messages."""
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) is np.float64:
        return float(value)
    if isinstance(value, Mapping):
        items = value.items()
        return "dict", {encode_key(k, path): encode(v, f"{path}[{k!r}]") for k, v in items}
    if hasattr(value, "_asdict"):
        address = type(value).__module__, type(value).__qualname__
        return "namedtuple", encode(value._asdict(), path)[1], address
    if isinstance(value, np.ma.MaskedArray):
        return "masked", {"data": encode(value.data), "mask": encode(np.ma.getmaskarray(value))}
    has_masks = isinstance(value, list) and any(map(np.ma.isMaskedArray, value))
    if not (isinstance(value, tuple) or has_masks):
        with suppress(ValueError):  # A list of arrays that differ in shape.
            if (array := to_array(value)).dtype.kind not in "OV":
                return "array", array.tobytes(), array.dtype.str, array.shape
    if isinstance(value, tuple | list):
        children = {index: encode(item, f"{path}[{index}]") for index, item in enumerate(value)}
        return "tuple" if isinstance(value, tuple) else "list", children
    if isinstance(value, Real):
        return float(value)
    raise TypeError(
        f"{path} is {value!r:.200}; a run must return numbers, strings, arrays or tensors, or "
        "tuples, lists and dicts of them"
    )


def build_container(encoded: Encoded, children: dict[Any, Any]) -> Any:
    kind = encoded[0]
    if kind == "dict":
        return children
    if kind == "masked":
        return np.ma.MaskedArray(**children)
    if kind != "namedtuple":
        return tuple(children.values()) if kind == "tuple" else list(children.values())
    # A cache entry names the class, so nothing is imported or called on its behalf.
    module_name, class_name = encoded[2]
    cls = getattr(sys.modules.get(module_name), "__dict__", {}).get(class_name)
    if isinstance(cls, type) and getattr(cls, "_fields", None) == tuple(children):
        return tuple.__new__(cls, children.values())
    return namedtuple("Result", children)(**children)


def load_items(encoded: Encoded) -> Encoded:
    """Return `encoded` with the items that are on disk read into memory."""
    if type(encoded) is tuple and encoded[0] == "dict":
        return "dict", {key: load_items(item) for key, item in encoded[1].items()}
    is_in_memory = type(encoded) is tuple or type(encoded) in SCALAR_TYPES
    return encoded if is_in_memory else encoded.load()


def decode(encoded: Encoded) -> Any:
    """Return a new copy of the result, with NumPy's types for numbers, lists and tensors."""
    if type(encoded) in SCALAR_TYPES:
        return np.array(encoded)[()]
    if type(encoded) is not tuple:
        return decode(encoded.load())
    if encoded[0] == "array":
        _, content, dtype, shape = encoded
        return np.ndarray(shape, dtype, bytearray(content))[()]
    return build_container(encoded, {key: decode(item) for key, item in encoded[1].items()})


def get_kind(encoded: Encoded) -> str:
    return encoded[0] if type(encoded) is tuple else "array"


def stack(results: Sequence[Encoded], path: str = "result") -> Any:
    """Decode several results into one, whose arrays have a first axis over the results.

    Values that differ in shape, and lists that are not arrays, go into an array of objects.
    """
    if set(map(type, results)) <= {bool, int, float}:
        return np.array(results)
    kinds = set(map(get_kind, results))
    if kinds <= {"array", "masked", "list"}:
        values = [decode(result) for result in results]
        if "list" in kinds or len({value.shape for value in values}) > 1:
            return np.fromiter(values, object, len(values))
        if len({value.dtype.kind in "SU" for value in values}) > 1:
            raise ValueError(f"{path} is a string in some draws and a number in others")
        return np.ma.stack(values) if "masked" in kinds else np.array(values)
    if len(kinds) > 1:
        raise ValueError(f"{path} differs in type between draws: {', '.join(sorted(kinds))}")
    keys = results[0][1].keys()
    for result in results:
        if different_keys := keys ^ result[1].keys():
            raise ValueError(
                f"{path}[{different_keys.pop()!r}] is present in some draws and missing in others; "
                "return the same keys from every draw"
            )
    columns = {k: stack([result[1][k] for result in results], f"{path}[{k!r}]") for k in keys}
    return build_container(results[0], columns)


class LazyMapping(Mapping[Any, Any]):
    """An encoded dict whose items are decoded on access, each time into a new copy."""

    def __init__(self, encoded: Encoded) -> None:
        self.encoded_items = encoded[1]

    def __getitem__(self, key: Any) -> Any:
        return decode(self.encoded_items[key])

    def __contains__(self, key: object) -> bool:
        return key in self.encoded_items

    def __iter__(self) -> Iterator[Any]:
        return iter(self.encoded_items)

    def __len__(self) -> int:
        return len(self.encoded_items)
