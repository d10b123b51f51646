"""The state that a call can reach: its arguments, the local code behind it, and their variables."""

import dataclasses
import inspect
import io
import marshal
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from pytest_claims.cache import sources
from pytest_claims.cache.declarations import (
    ATTRIBUTE,
    get_module_declaration,
    get_own_declaration,
    to_names,
)
from pytest_claims.state.hashing import (
    ATOM_TYPES,
    Node,
    StructuralHasher,
    is_immutable,
    iterate_closure,
    summarize_code,
    view_bytes,
)

SCALAR_TYPES = {bool, int, float, str}


@dataclass
class Reach:
    """What a `StateHasher` encountered. Objects are indexed by id, since some are not hashable.

    Attributes:
        undeclared: The functions and classes in the arguments that are not `cacheable`.
        imports: The libraries that were reached, and the modules that import statements name.
        local_modules: The names of the modules whose code was hashed.
        variables: The module and the name of each mutable variable of an importable module.
    """

    undeclared: dict[int, Any] = field(default_factory=dict)
    setup_classes: set[type] = field(default_factory=set)
    generators: dict[int, Any] = field(default_factory=dict)
    open_files: dict[int, Any] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    local_modules: set[str] = field(default_factory=set)
    variables: dict[int, tuple[str, str]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    environment: set[str] = field(default_factory=set)

    def update(self, other: "Reach") -> None:
        for name, collection in vars(self).items():
            collection.update(vars(other)[name])


def get_module_name(definition: Any) -> str:
    # functools.wraps changes `__module__`, but not the globals in which a function runs.
    is_function = isinstance(definition, FunctionType)
    return str(definition.__globals__.get("__name__") if is_function else definition.__module__)


def list_imports(function: FunctionType) -> Iterator[str]:
    for name, members in summarize_code(function.__code__).imports:
        yield from sources.resolve_import(name, members, function.__globals__.get("__package__"))


def is_submodule(value: Any, package_name: object) -> bool:
    return issubclass(type(value), ModuleType) and value.__name__.startswith(f"{package_name}.")


def defines_code(cls: type) -> bool:
    """Return False for a class that only holds data, such as an enum or a plain dataclass."""
    bases = [base for base in cls.__mro__ if base.__module__ not in sys.stdlib_module_names]
    for member in (member for base in bases for member in vars(base).values()):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None:
            continue
        is_generated = code.co_filename == "<string>" or code.co_name == "__annotate__"
        if not (is_generated or sources.is_standard_file(code.co_filename)):
            return True
    return False


class StateHasher(StructuralHasher):
    """Hashes calls in two passes: the arguments, and then the definitions that they refer to.

    An instance remembers arrays and definitions, so it is valid only while no user code runs.
    """

    def __init__(self) -> None:
        self.array_digests: dict[int, tuple[str, np.ndarray]] = {}
        self.definition_states: dict[tuple[int, ...], tuple[str, Reach, object]] = {}
        self.locality: dict[str, bool] = {}

    def hash_call(self, call: tuple[Any, ...]) -> tuple[str, Reach]:
        self.reach = reach = Reach()
        self.definitions: dict[int, Any] = {}
        self.covered_ids: set[int] = set()
        self.is_first_pass = True
        argument_digest = self.hash(call)
        if (key := tuple(self.definitions)) not in self.definition_states:
            self.reach, self.is_first_pass = Reach(), False
            definitions = list(self.definitions.values())
            self.definition_states[key] = self.hash(definitions), self.reach, definitions
        definition_digest, definition_reach, _ = self.definition_states[key]
        reach.update(definition_reach)
        return sources.hash_parts(argument_digest, definition_digest), reach

    def is_local(self, module_name: str) -> bool:
        """Also record the module's declaration, or its library."""
        if module_name not in self.locality:
            # In a worker, the module of code that arrived by value is not imported.
            is_imported = sources.get_top_level(module_name) in sys.modules
            self.locality[module_name] = not is_imported or sources.is_local(module_name)
        if self.locality[module_name]:
            self.reach.local_modules.add(module_name)
            self.record_inputs(get_module_declaration(module_name))
        else:
            self.reach.imports.add(sources.get_top_level(module_name))
        return self.locality[module_name]

    def record_inputs(self, declaration: Mapping[str, Any] | None, instance: Any = None) -> None:
        if declaration:
            files = declaration.get("files", ())
            if callable(files):
                files = () if instance is None else to_names(files(instance))
            self.reach.files.update(map(str, files))
            self.reach.environment.update(declaration.get("environment", ()))

    def require_declaration(self, definition: Any) -> None:
        module_name = get_module_name(definition)
        is_declared = (
            get_own_declaration(definition) is not None
            or get_module_declaration(module_name) is not None
            or sources.get_top_level(module_name) == sources.PLUGIN_NAME
        )
        if self.is_first_pass and not is_declared and id(definition) not in self.covered_ids:
            self.reach.undeclared[id(definition)] = definition

    def defer(self, definition: Any) -> Node:
        self.definitions[id(definition)] = definition
        return ("definition", list(self.definitions).index(id(definition))), ()

    def split(self, value: Any) -> Node:
        kind = type(value)
        if kind in (list, tuple) and len(value) > 64 and set(map(type, value)) <= SCALAR_TYPES:
            return xxh3_128_hexdigest(marshal.dumps(value, 2)), ()
        if kind is MethodType:
            # A declaration on a method or on its class covers both.
            pair = value.__func__, type(value.__self__)
            if any(get_own_declaration(definition) is not None for definition in pair):
                self.covered_ids.update(map(id, pair))
        elif issubclass(kind, io.IOBase) and kind not in (io.BytesIO, io.StringIO):
            return self.split_file(value)
        elif kind not in (list, tuple, dict, FunctionType):
            # A dataclass that a run only constructs, such as its result, is no set-up.
            if dataclasses.is_dataclass(kind):
                self.reach.setup_classes.add(kind)
            for cls in kind.__mro__:
                self.record_inputs(get_own_declaration(cls), value)
            # A decorator such as functools.cache or numba.njit stands for its function.
            if callable(value) and get_own_declaration(value) is not None:
                self.record_inputs(get_own_declaration(value))
                self.covered_ids.add(id(vars(value).get("__wrapped__")))
        return super().split(value)

    def hash_array(self, array: np.ndarray) -> str:
        if id(array) not in self.array_digests:
            content = xxh3_128_hexdigest(view_bytes(array.T if array.flags.fnc else array))
            layout = array.dtype.descr, array.shape, array.flags.fnc
            self.array_digests[id(array)] = sources.hash_parts(layout, content), array
        return self.array_digests[id(array)][0]

    def split_file(self, file: Any) -> Node:
        self.reach.open_files[id(file)] = file
        with suppress(OSError, ValueError):
            if not file.writable():
                return ("file", str(getattr(file, "name", "")), file.tell()), ()
        return "file", ()

    def split_generator(self, generator: Any) -> Node:
        label: Any
        label, children = super().split_generator(generator)
        if label[0] == "generator":
            self.reach.generators[id(generator)] = generator
        return label, children

    def split_instance(self, value: Any) -> Node:
        label, children = super().split_instance(value)
        children = list(children)
        if label == "object" and isinstance(constructor := children[0], FunctionType):
            self.covered_ids.add(id(constructor))
        if self.is_local(str(type(value).__module__)):
            # A class may leave attributes out of its pickle.
            children += type(value), sorted(getattr(value, "__dict__", {}).items())
        return label, children

    def split_function(self, function: FunctionType) -> Node:
        self.require_declaration(function)
        declaration = get_own_declaration(function)
        self.record_inputs(declaration)
        bound = [*iterate_closure(function), function.__defaults__, function.__kwdefaults__]
        module_name = get_module_name(function)
        if not (self.is_local(module_name) or declaration is not None):
            is_wrapper = "<locals>" in function.__code__.co_qualname
            return (module_name, function.__code__.co_qualname), bound if is_wrapper else ()
        if self.is_first_pass:
            # A function's own declaration covers the code in its closure; its module's does not.
            return self.defer(function)[0], bound if declaration is None else ()
        code, scope = summarize_code(function.__code__), function.__globals__
        self.reach.imports.update(list_imports(function))
        is_dynamic = not {"globals", "eval"}.isdisjoint(code.global_names)
        variables = self.select_variables(scope, list(scope) if is_dynamic else code.global_names)
        modules = [value for value in variables.values() if issubclass(type(value), ModuleType)]
        for module in modules:  # The list grows, to follow `package.subpackage.module`.
            if self.is_local(module.__name__):
                named = (vars(module).get(name) for name in sorted(code.names))
                modules += [value for value in named if is_submodule(value, module.__name__)]
        attributes = {name: value for name, value in vars(function).items() if name != ATTRIBUTE}
        return code.digest, [*bound, attributes, variables, modules]

    def select_variables(self, scope: dict[str, Any], names: Any) -> dict[str, Any]:
        module_name = str(scope.get("__name__"))
        selected = {name: scope[name] for name in names if name in scope and name[0] != "@"}
        selected.pop("__builtins__", None)
        is_importable = not sources.is_sent_by_value(module_name)
        if is_importable and getattr(sys.modules.get(module_name), "__dict__", None) is scope:
            for name, value in selected.items():
                if not (type(value) in ATOM_TYPES or is_immutable(value)):
                    self.reach.variables[id(value)] = module_name, name
        return selected

    def split_class(self, cls: type) -> Node:
        is_setup_class = dataclasses.is_dataclass(cls)
        is_local = self.is_local(str(cls.__module__)) or get_own_declaration(cls) is not None
        if (is_setup_class or is_local) and defines_code(cls):
            self.require_declaration(cls)
        if not is_local:
            return (cls.__module__, cls.__qualname__), ()
        if self.is_first_pass:
            return self.defer(cls)
        self.record_inputs(get_own_declaration(cls))
        members = {
            name: value
            for name, value in sorted(vars(cls).items())
            if not isinstance(value, MemberDescriptorType)
            and not name.startswith(("_abc_", "__annotate"))
            and (not name.startswith("__") or callable(value) or isinstance(value, classmethod))
        }
        fields = list(getattr(cls, "__dataclass_fields__", getattr(cls, "_fields", ())))
        return cls.__name__, [cls.__bases__, members, fields]

    def split_module(self, module: ModuleType) -> Node:
        if not self.is_local(module.__name__):
            return ("module", module.__name__), ()
        if self.is_first_pass:
            return self.defer(module)
        # A package gains an attribute for each submodule that any code imports.
        names = [
            name
            for name, value in vars(module).items()
            if not (name.startswith("__") or is_submodule(value, module.__name__))
        ]
        return "module", [self.select_variables(vars(module), sorted(names))]
