"""The rule that a draw must not modify a variable that existed before it."""

import dataclasses
import gc
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pytest_claims.cache.declarations import get_module_name
from pytest_claims.setups.tracking import track_fields
from pytest_claims.state import hashing, origins
from pytest_claims.state.hashing import ATOM_TYPES, Node
from pytest_claims.state.interception import intercept_results
from pytest_claims.state.reach import CACHED_FUNCTION_TYPE, ReachHasher, Variable

LOCK_TYPES = type(threading.Lock()), type(threading.RLock())


def list_cached_results(function: Any) -> list[Any]:
    """Return the values in a `functools` cache, which CPython exposes only to the collector."""
    referents = [item for item in gc.get_referents(function) if not isinstance(item, type)]
    if function.cache_parameters()["maxsize"] is not None:
        return referents[1 : 2 * function.cache_info().currsize : 2]
    return [*next(r for r in referents if type(r) is dict and r is not vars(function)).values()]


def get_cached_function(cache: Any) -> Any:
    return cache.func if isinstance(cache, cached_property) else cache.__wrapped__


def is_resource(value: Any, attributes: dict[str, Any]) -> bool:
    """Pools, queues and `verify` exist to be used by one draw after another."""
    module_name = str(type(value).__module__)
    if origins.get_top_level(module_name) in sys.stdlib_module_names:
        return any(type(item) in LOCK_TYPES for item in attributes.values())
    return module_name == f"{origins.PLUGIN_NAME}.verification.verify"


def is_imported_from_library(variable: Variable) -> bool:
    """A library's own state is no variable of the user's, even after `from library import name`."""
    value, modules = variable.read(), list(sys.modules.items())
    return type(value) not in ATOM_TYPES and any(
        hashing.get_instance_attributes(module).get(variable.name) is value
        and not origins.is_local(name)
        for name, module in modules
    )


def list_keys(variables: Iterable[Variable]) -> list[tuple[str, int]]:
    return [(variable.name, id(variable.owner)) for variable in variables]


class Snapshot(ReachHasher):
    """The digests of `roots` and, if `is_transitive`, of each variable that they can reach.

    Attributes:
        digest: Of all these variables and of their code, without the entries of caches.
        pending: Unless `is_transitive`, the variables that the code in `roots` refers to.
        setup_classes: The dataclasses that have an instance among them.
        caches: Each `functools` cache, with the objects that have it if it is a property.
    """

    def __init__(
        self,
        roots: list[Variable],
        allowed: Collection[str],
        large_nodes: dict[int, Any],
        *,
        is_transitive: bool = True,
    ) -> None:
        super().__init__()
        self.allowed, self.large_nodes, self.reaches_allowed = allowed, large_nodes, False
        self.root_keys = list_keys(roots)
        self.digests: dict[tuple[str, int], tuple[Variable, str]] = {}
        self.setup_classes: set[type] = set()
        self.caches: dict[Any, dict[int, Any]] = {}
        # By id: a library's object, and the attributes that it had at first.
        self.known_attributes: dict[int, tuple[Any, set[str]]] = {}
        # By id. A definition is split once, since each of its variables has a digest of its own.
        self.definitions: dict[int, tuple[Node, Any]] = {}
        self.constant_digests: dict[int, tuple[str, Any]] = {}
        self.pending: list[Variable] = []
        for variable in chain(roots, self.pending if is_transitive else ()):  # The list grows.
            if variable.name in allowed:
                self.reaches_allowed = True
            elif (key := (variable.name, id(variable.owner))) not in self.digests:
                self.digests[key] = variable, self.hash(variable.read())
        self.digest = hashing.hash_parts([digest for _, digest in self.digests.values()])
        for cache, owners in list(self.caches.items()):
            entries = (vars(owner).get(cache.attrname) for owner in list(owners.values()))
            for result in entries if owners else list_cached_results(cache):
                self.add_result(cache, result)

    def hash(self, root: Any) -> str:
        """Most variables hold a number or a definition, whose digest cannot change."""
        if known := self.constant_digests.get(id(root)):
            return known[0]
        digest, kind = super().hash(root), type(root)
        is_definition = id(root) in self.definitions or kind is property
        # The closure of a library's decorator may hold a model.
        if kind in ATOM_TYPES or (
            is_definition and not (kind is FunctionType and root.__closure__)
        ):
            self.constant_digests[id(root)] = digest, root
        return digest

    def split_variables(self, definition: Any, variables: list[Variable]) -> Iterable[Any]:
        if type(definition) is not FunctionType:
            self.pending += variables
            return ()
        if not self.is_local(get_module_name(definition)):
            # A library's decorator holds the user's function or model beside its own state.
            return filter(callable, (variable.read() for variable in variables))
        imported = map(sys.modules.get, hashing.list_imports(definition))
        modules = {
            module.__name__: module for module in self.iterate_modules(imported, frozenset())
        }
        self.pending += variables
        self.pending += (Variable(n, m, partial(modules.get, n)) for n, m in modules.items())
        return ()

    def split(self, value: Any) -> Node:
        kind = type(value)
        if kind is CACHED_FUNCTION_TYPE and self.is_local(str(value.__module__)):
            self.caches.setdefault(value, {})
        if kind is np.memmap and not value.flags.writeable:
            return "read-only map", [str(value.filename), value.shape, value.ctypes.data]
        if not issubclass(kind, FunctionType | type | ModuleType):
            return super().split(value)
        if id(value) not in self.definitions:
            label, parts = super().split(value)
            self.definitions[id(value)] = (label, list(parts)), value
        return self.definitions[id(value)][0]

    def split_instance(self, value: Any) -> Node:
        kind, attributes = type(value), hashing.get_instance_attributes(value)
        if is_resource(value, attributes):
            return "resource", [kind]
        if dataclasses.is_dataclass(kind):
            self.setup_classes.add(kind)
        ignored = {name for name in attributes if hashing.is_cached_property(kind, name)}
        if is_own := self.is_local(str(kind.__module__)):
            for member in (member for base in kind.__mro__ for member in vars(base).values()):
                if type(member) is cached_property:
                    self.caches.setdefault(member, {})[id(value)] = value
        elif attributes:
            # Libraries keep what they compute on first use in new private attributes.
            _, known = self.known_attributes.setdefault(id(value), (value, set(attributes)))
            ignored |= {name for name in attributes.keys() - known if str(name).startswith("_")}
        label, parts = super().split_instance(value)
        if label == "opaque" and issubclass(kind, Iterator) and not attributes:
            parts = [repr(value), gc.get_referents(value)]
        # A class may leave attributes out of its pickle.
        states = [kind, *[*parts, None][:5], attributes if is_own else None]
        selected = (
            {k: s[k] for k in s if k not in ignored} or None if type(s) is dict else s
            for s in states
        )
        return label, [state for state in selected if state is not None]

    def add_result(self, cache: Any, result: Any) -> None:
        """A cache may gain and lose entries, but a draw must not modify one."""
        name = get_cached_function(cache).__name__
        if type(result) not in ATOM_TYPES and name not in self.allowed:
            self.digests[name, id(result)] = (
                Variable(name, cache, lambda: result),
                self.hash(result),
            )

    def record_miss(self, cache: Any, args: tuple[Any, ...], result: Any) -> None:
        if owners := self.caches[cache]:
            if id(args[0]) not in owners:  # The draw has created this object.
                return
        elif cache.cache_info().currsize == cache.cache_info().maxsize:
            # Evicted entries must not stay in memory.
            keys = [key for key, (variable, _) in self.digests.items() if variable.owner is cache]
            kept_ids = set(map(id, list_cached_results(cache)))
            for key in (key for key in keys if key[1] not in kept_ids):
                del self.digests[key]
        large_nodes, self.large_nodes = self.large_nodes, {}
        with track_fields({}):
            self.add_result(cache, result)
        self.large_nodes = large_nodes

    @contextmanager
    def watch_caches(self) -> Iterator[None]:
        """Hash each new entry of a cache before the draw that asked for it can modify it."""
        with ExitStack() as stack:
            for cache in self.caches:
                if isinstance(function := get_cached_function(cache), FunctionType):
                    callback = partial(self.record_miss, cache)
                    stack.enter_context(intercept_results(function, callback))
            yield

    def list_modified(self, large_nodes: dict[int, Any]) -> list[str]:
        """List the modified variables by name. What is in `large_nodes` is not hashed again."""
        self.large_nodes = large_nodes
        modified = [v for v, digest in self.digests.values() if self.hash(v.read()) != digest]
        modified = [variable for variable in modified if not is_imported_from_library(variable)]
        self.pending.clear()
        for variable in modified:
            if type(variable.owner) is CACHED_FUNCTION_TYPE:
                variable.owner.cache_clear()
        return [variable.name for variable in modified]
