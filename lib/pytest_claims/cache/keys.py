"""The state that a call can reach, in a digest that is the same in every process."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any

from pytest_claims.cache.declarations import (
    get_module_declaration,
    get_module_name,
    get_own_declaration,
    is_declared,
    to_names,
)
from pytest_claims.runs.calls import Call
from pytest_claims.setups.fields import list_subclasses
from pytest_claims.state import hashing, origins
from pytest_claims.state.hashing import ATOM_TYPES, Node, hash_parts
from pytest_claims.state.reach import ReachHasher, Variable, read_cell


@dataclass
class Reach:
    """What a `StateHasher` encountered. Objects are indexed by id, since some are not hashable.

    Attributes:
        undeclared: The functions and classes in the arguments that are not `cacheable`.
        imports: The libraries that were reached, and the modules that import statements name.
        local_modules: The names of the modules whose code was hashed.
        variables: The module and the name of each mutable variable of an importable module.
        test_variables: By module that cannot be imported: its variables, by name.
    """

    undeclared: dict[int, Any] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    local_modules: set[str] = field(default_factory=set)
    variables: dict[int, tuple[str, str]] = field(default_factory=dict)
    test_variables: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    environment: set[str] = field(default_factory=set)

    def update(self, other: "Reach") -> None:
        for name, collection in vars(self).items():
            collection.update(vars(other)[name])


class DeclaredCall(Call):
    """`state_digest` also covers `modules`, the local ones that the function imports as it runs."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        modules: tuple[ModuleType, ...],
        hasher: "StateHasher",
    ) -> None:
        self.parts, self.modules = (function, args, modules), modules
        self.state_digest, self.reach = hasher.hash_call(self.parts)
        super().__init__(function, args, self.state_digest)

    def include_imports(self, hasher: "StateHasher") -> "DeclaredCall":
        """The modules of a declared package are left out, and identified by their source."""
        names = sorted(self.reach.imports - {module.__name__ for module in self.modules})
        modules = []
        for name in names:
            if get_module_declaration(name) is None and origins.is_local(name):
                # The draw repeats a failed import, and raises or handles the error itself.
                with suppress(Exception):
                    modules.append(import_module(name))
        if not modules:
            return self
        return DeclaredCall(*self.parts[:2], (*self.modules, *modules), hasher).include_imports(
            hasher
        )


def defines_code(cls: type) -> bool:
    """Return False for a class that only holds data, such as an enum or a plain dataclass."""
    bases = [base for base in cls.__mro__ if base.__module__ not in sys.stdlib_module_names]
    for member in (member for base in bases for member in vars(base).values()):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None:
            continue
        is_generated = code.co_filename == "<string>" or code.co_name == "__annotate__"
        if not (is_generated or origins.is_standard_file(code.co_filename)):
            return True
    return False


class StateHasher(ReachHasher):
    """Hashes calls in two passes: the arguments, and then the definitions that they refer to."""

    def __init__(self) -> None:
        super().__init__()
        self.definition_states: dict[tuple[int, ...], tuple[str, Reach, object]] = {}
        self.classes: list[type] = []

    def hash_call(self, call: tuple[Any, ...]) -> tuple[str, Reach]:
        self.reach = reach = Reach()
        self.definitions: dict[int, Any] = {}
        self.covered_ids: set[int] = set()
        self.is_first_pass = True
        argument_digest = self.hash(call)
        if (key := tuple(self.definitions)) not in self.definition_states:
            self.reach, self.is_first_pass = Reach(), False
            definitions = list(self.definitions.values())
            self.uses_subclasses, self.classes = False, []
            digest = self.hash(definitions)
            if self.uses_subclasses:
                digest += self.hash([*map(list_subclasses, self.classes[:])])
            self.definition_states[key] = digest, self.reach, definitions
        definition_digest, definition_reach, _ = self.definition_states[key]
        reach.update(definition_reach)
        return hash_parts(argument_digest, definition_digest), reach

    def is_local(self, module_name: str) -> bool:
        """Also record the module's declaration, or its library."""
        if not (is_local := super().is_local(module_name)):
            self.reach.imports.add(origins.get_top_level(module_name))
        elif module_name not in self.reach.local_modules:
            self.reach.local_modules.add(module_name)
            self.record_inputs(get_module_declaration(module_name))
        return is_local

    def record_inputs(self, declaration: Mapping[str, Any] | None, instance: Any = None) -> None:
        if declaration:
            files = declaration.get("files", ())
            if callable(files):
                files = () if instance is None else to_names(files(instance))
            self.reach.files.update(map(str, files))
            self.reach.environment.update(declaration.get("environment", ()))

    def require_declaration(self, definition: Any) -> None:
        if self.is_first_pass and not (
            is_declared(definition) or id(definition) in self.covered_ids
        ):
            self.reach.undeclared[id(definition)] = definition

    def defer(self, definition: Any) -> Node:
        self.definitions[id(definition)] = definition
        return ("definition", list(self.definitions).index(id(definition))), ()

    def split(self, value: Any) -> Node:
        kind = type(value)
        if kind is MethodType:
            # A declaration on a method or on its class covers both.
            pair = value.__func__, type(value.__self__)
            if any(get_own_declaration(definition) is not None for definition in pair):
                self.covered_ids.update(map(id, pair))
        elif kind not in (list, tuple, dict, FunctionType):
            for cls in kind.__mro__:
                self.record_inputs(get_own_declaration(cls), value)
            # A decorator such as functools.cache or numba.njit stands for its function.
            if callable(value) and get_own_declaration(value) is not None:
                self.record_inputs(get_own_declaration(value))
                self.covered_ids.add(id(vars(value).get("__wrapped__")))
        return super().split(value)

    def split_file(self, file: Any) -> Node:
        with suppress(OSError, ValueError):
            if not file.writable():
                return ("file", str(getattr(file, "name", "")), file.tell()), ()
        return super().split_file(file)

    def split_instance(self, value: Any) -> Node:
        label, children = super().split_instance(value)
        children = list(children)
        if label == "object" and isinstance(constructor := children[0], FunctionType):
            self.covered_ids.add(id(constructor))
        if self.is_local(str(type(value).__module__)):
            # A class may leave attributes out of its pickle.
            children += type(value), sorted(hashing.get_instance_attributes(value).items())
        return label, children

    def split_function(self, function: FunctionType) -> Node:
        self.require_declaration(function)
        self.record_inputs(declaration := get_own_declaration(function))
        if not self.is_local(get_module_name(function)):
            return super().split_function(function)
        if self.is_first_pass:
            # A function's own declaration covers the code in its closure; its module's does not.
            bound = [*map(read_cell, function.__closure__ or ())]
            bound += function.__defaults__, function.__kwdefaults__
            return self.defer(function)[0], bound if declaration is None else ()
        self.reach.imports.update(hashing.list_imports(function))
        self.uses_subclasses |= "__subclasses__" in hashing.summarize_code(function.__code__).names
        return super().split_function(function)

    def split_variables(self, definition: Any, variables: list[Variable]) -> Iterable[Any]:
        is_module = isinstance(definition, ModuleType)
        module_name = definition.__name__ if is_module else get_module_name(definition)
        scope = getattr(sys.modules.get(module_name), "__dict__", None)
        own = {
            name: owner[name]
            for name, owner, _ in variables
            if type(owner) is dict and name in owner
        }
        if scope is None or origins.is_sent_by_value(module_name):
            own |= {} if is_module else {definition.__qualname__: definition}
            self.reach.test_variables[module_name] = own | self.reach.test_variables.get(
                module_name, {}
            )
        else:
            for name, value in own.items():
                is_mutable = not (type(value) in ATOM_TYPES or hashing.is_immutable(value))
                if is_mutable and scope.get(name) is value:
                    self.reach.variables[id(value)] = module_name, name
        return [part for variable in variables for part in (variable.name, variable.read())]

    def split_class(self, cls: type) -> Node:
        is_local = self.is_local(str(cls.__module__))
        if self.is_first_pass and (dataclasses.is_dataclass(cls) or is_local) and defines_code(cls):
            self.require_declaration(cls)
        self.record_inputs(get_own_declaration(cls))
        if is_local and self.is_first_pass:
            return self.defer(cls)
        self.classes += [cls] if is_local else []
        return super().split_class(cls)

    def split_module(self, module: ModuleType) -> Node:
        is_deferred = self.is_first_pass and self.is_local(module.__name__)
        return self.defer(module) if is_deferred else super().split_module(module)
