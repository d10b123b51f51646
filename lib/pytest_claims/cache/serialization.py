"""Sends cacheable calls to a worker: by pickle, with the code of test files and notebooks."""

import functools
import pickle
import sys
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from pytest_claims.cache.keys import DeclaredCall, StateHasher
from pytest_claims.state import origins
from pytest_claims.state.hashing import get_global_generators, is_tensor
from pytest_claims.state.reach import CACHED_FUNCTION_TYPE

# A worker holds a whole payload in memory. This limits what its other calls add to the first.
MAX_ADDED_BYTES = 2**25


def rebuild_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def set_gradient(tensor: Any, gradient: Any) -> None:
    tensor.grad = gradient


class CallPickler(cloudpickle.Pickler):
    """Sends the variables of importable modules by name, so that they keep their identity."""

    def __init__(self, file: BytesIO, calls: list[DeclaredCall]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        generators = get_global_generators().items()
        self.addresses: dict[int, Any] = {id(value): (name, None) for name, value in generators}
        for call in calls:
            self.addresses = call.reach.variables | self.addresses

    def persistent_id(self, value: Any) -> tuple[str, str | None] | None:
        return self.addresses.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__ == "pytest_claims.verification.verify":
            raise TypeError("a check that a worker makes would be lost")
        if isinstance(value, type | FunctionType | CACHED_FUNCTION_TYPE):
            module_name = str(value.__module__)
            if origins.is_sent_by_value(module_name):
                cloudpickle.register_pickle_by_value(sys.modules[module_name])
        # cloudpickle sends these by name or not at all.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        if type(value) is CACHED_FUNCTION_TYPE and origins.is_local(value.__module__):
            return rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            return type(value), (value.func,), {"attrname": value.attrname}
        if is_tensor(value) and value.is_leaf and value.grad is not None:
            return *value.__reduce_ex__(4), value.grad, None, None, set_gradient
        return super().reducer_override(value)


class CallUnpickler(pickle.Unpickler):
    def persistent_load(self, address: tuple[str, str | None]) -> Any:
        module_name, name = address
        module = import_module(module_name)
        return vars(module)[name] if name else get_global_generators()[module_name]


def serialize_calls(calls: list[DeclaredCall]) -> tuple[bytes, int]:
    """Return a payload of the first calls, with one copy of their shared data, and their count."""
    pickler, end_offsets = CallPickler(buffer := BytesIO(), calls), list[int]()
    for call in calls:
        pickler.dump(call.parts)
        if end_offsets and buffer.tell() > end_offsets[0] + MAX_ADDED_BYTES:
            buffer.truncate(end_offsets[-1])
            break
        end_offsets.append(buffer.tell())
    return buffer.getvalue(), len(end_offsets)


def deserialize_calls(payload: bytes | Path) -> list[DeclaredCall]:
    """`payload` comes from the current session, and never from the cache."""
    hasher, parts = StateHasher(), list[Any]()
    stream = BytesIO(payload) if isinstance(payload, bytes) else payload.open("rb")
    with stream, suppress(EOFError):
        parts.extend(iter(CallUnpickler(stream).load, None))
    return [DeclaredCall(function, args, modules, hasher) for function, args, modules in parts]
