"""Follows the user's functions, classes and modules to the variables that they can reach."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from pytest_claims.cache.declarations import ATTRIBUTE, get_module_name
from pytest_claims.state import hashing, origins
from pytest_claims.state.hashing import Node, StructuralHasher

CACHED_FUNCTION_TYPE = type(cache(len))


class Variable(NamedTuple):
    """`owner` is a closure's cell, a module's namespace, a class, or a function with defaults."""

    name: str
    owner: Any
    read: Callable[[], Any]


def read_cell(cell: CellType) -> Any:
    with suppress(ValueError):  # The variable is not assigned yet.
        return cell.cell_contents


def select_variables(owner: Any, namespace: Mapping[str, Any], names: Iterable[str]) -> Any:
    return [Variable(n, owner, partial(namespace.get, n)) for n in names if n[0] != "@"]


def list_member_names(owner: Any) -> list[str]:
    """A package gains an attribute for each submodule that any code imports."""
    return [
        name
        for name, value in sorted(vars(owner).items())
        if not (origins.is_submodule(value, owner.__name__) or type(value) is MemberDescriptorType)
        and not name.startswith(("@", "_abc_", "__annotate"))
        and (not name.startswith("__") or callable(value) or type(value) is classmethod)
    ]


def get_attributes(function: FunctionType) -> dict[str, Any] | None:
    return {name: value for name, value in vars(function).items() if name != ATTRIBUTE} or None


class ReachHasher(StructuralHasher):
    """Remembers the digests of arrays and long containers, so it is valid while no user code runs.

    Subclasses decide what the variables of a definition contribute to its digest.
    """

    def __init__(self) -> None:
        # By id. The value is kept so that no id is reused.
        self.large_nodes: dict[int, tuple[Node, Any]] = {}
        self.locality: dict[str, bool] = {}

    def split_variables(self, definition: Any, variables: list[Variable]) -> Iterable[Any]:
        raise NotImplementedError

    def is_local(self, module_name: str) -> bool:
        if module_name not in self.locality:
            # In a worker, the module of code that arrived by value is not imported.
            package = origins.get_top_level(module_name)
            name = module_name if origins.is_test_module(module_name) else package
            self.locality[module_name] = name not in sys.modules or origins.is_local(module_name)
        return self.locality[module_name]

    def split(self, value: Any) -> Node:
        if known := self.large_nodes.get(id(value)):
            return known[0]
        kind = type(value)
        if kind is GeneratorType:
            position = value.gi_frame and value.gi_frame.f_lasti
            return position, [
                item for item in gc.get_referents(value) if type(item) is not FrameType
            ]
        if kind in (list, tuple, dict) and len(value) > 64 and (key := hashing.hash_plain(value)):
            self.large_nodes[id(value)] = (key, ()), value
            return key, ()
        label, parts = super().split(value)
        if (kind is np.ndarray or hashing.is_dense_tensor(value)) and value.nbytes > 2**16:
            # A tensor's content is a new array each time.
            parts = [self.hash(part) if type(part) is np.ndarray else part for part in parts]
            self.large_nodes[id(value)] = (label, parts), value
        return label, parts

    def iterate_modules(self, values: Iterable[Any], names: frozenset[str]) -> Iterator[ModuleType]:
        """Yield the local modules among `values`, and follow `package.subpackage.module`."""
        for module in values:
            if issubclass(type(module), ModuleType) and self.is_local(module.__name__):
                yield module
                members = map(vars(module).get, sorted(names))
                submodules = (m for m in members if origins.is_submodule(m, module.__name__))
                yield from self.iterate_modules(submodules, names)

    def split_function(self, function: FunctionType) -> Node:
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        variables = [Variable(name, cell, partial(read_cell, cell)) for name, cell in cells]
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
        for namespace in (defaults, function.__kwdefaults__ or {}):
            variables += select_variables(function, namespace, namespace)
        if not self.is_local(module_name := get_module_name(function)):
            is_wrapper = "<locals>" in code.co_qualname
            bound = self.split_variables(function, variables) if is_wrapper else ()
            return (module_name, code.co_qualname), bound
        summary = hashing.summarize_code(code)
        is_dynamic = not {"globals", "eval"}.isdisjoint(summary.global_names)
        global_names = [*scope] if is_dynamic else summary.global_names
        variables += select_variables(
            scope, scope, (n for n in global_names if n != "__builtins__")
        )
        variables.append(Variable(code.co_name, function, partial(get_attributes, function)))
        modules = self.iterate_modules(map(scope.get, global_names), summary.names)
        return summary.digest, [*self.split_variables(function, variables), *modules]

    def split_class(self, cls: type) -> Node:
        if not self.is_local(str(cls.__module__)):
            return (cls.__module__, cls.__qualname__), ()
        fields = list(getattr(cls, "__dataclass_fields__", getattr(cls, "_fields", ())))
        return cls.__name__, [cls.__bases__, fields, *self.split_members(cls, cls)]

    def split_module(self, module: ModuleType) -> Node:
        if not self.is_local(module.__name__):
            return ("module", module.__name__), ()
        return "module", self.split_members(module, vars(module))

    def split_members(self, definition: Any, owner: Any) -> Iterable[Any]:
        variables = select_variables(owner, vars(definition), list_member_names(definition))
        # A new member counts as a change of the definition itself.
        name = definition.__name__.rpartition(".")[2]
        variables.append(Variable(name, definition, partial(list_member_names, definition)))
        return self.split_variables(definition, variables)
