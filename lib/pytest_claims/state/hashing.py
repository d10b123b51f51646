"""Digests of values, which are the same in every process.

Objects are decomposed as pickle decomposes them. Pickle's bytes cannot serve as the digest: they
depend on line numbers, on the order of sets and on addresses. State that an object neither pickles
nor holds in attributes, such as that of a generator function, is not covered.
"""

import dis
import marshal
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from io import BytesIO, IOBase, StringIO
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from pytest_claims.state.origins import resolve_import

ATOM_TYPES = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
# The flags for *args, **kwargs, generators and coroutines.
SIGNATURE_FLAGS = 0xAC
# A label, and the values under it.
Node = tuple[object, Iterable[Any]]


def hash_parts(*parts: object) -> str:
    return xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))


class CodeSummary(NamedTuple):
    """A code object together with those nested in it. Each import is (module, members)."""

    digest: str
    global_names: tuple[str, ...]
    names: frozenset[str]
    constants: tuple[Any, ...]
    imports: tuple[tuple[str, tuple[str, ...]], ...]


@cache
def summarize_code(code: CodeType) -> CodeSummary:
    """Summarize what `code` does, without its line numbers and its docstring."""
    tokens: list[object] = [code.co_argcount, code.co_kwonlyargcount, code.co_varnames]
    tokens += code.co_flags & SIGNATURE_FLAGS, code.co_freevars, code.co_exceptiontable
    global_names: set[str] = set()
    names = set(code.co_names)
    constants: list[Any] = []
    imports: list[tuple[str, tuple[str, ...]]] = []
    for instruction in dis.get_instructions(code):
        is_constant = instruction.opcode in dis.hasconst
        value = code.co_consts[instruction.arg or 0] if is_constant else instruction.argval
        if isinstance(value, CodeType):
            nested = summarize_code(value)
            value = nested.digest
            global_names.update(nested.global_names)
            names.update(nested.names)
            constants += nested.constants
            imports += nested.imports
        elif is_constant or instruction.opname == "LOAD_SMALL_INT":
            constants.append(value)
            value = sorted(map(repr, value)) if isinstance(value, frozenset) else value
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
            global_names.add(value)
        elif instruction.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            imports.append(("." * level + value, members or ()))
        tokens.append((instruction.opname, value))
    return CodeSummary(
        digest=hash_parts(tokens),
        global_names=tuple(sorted(global_names)),
        names=frozenset(names),
        constants=tuple(constants),
        imports=tuple(imports),
    )


def list_imports(function: FunctionType) -> Iterator[str]:
    for name, members in summarize_code(function.__code__).imports:
        yield from resolve_import(name, members, function.__globals__.get("__package__"))


def get_instance_attributes(value: Any) -> dict[str, Any]:
    """Unlike `vars`, this calls none of the object's own methods."""
    with suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")
    return {}


def is_cached_property(cls: type, name: object) -> bool:
    return type(getattr(cls, str(name), None)) is cached_property


def is_immutable(value: Any) -> bool:
    """Return whether it cannot matter that two references lead to this one object."""
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return is_frozen or isinstance(value, tuple | frozenset | np.generic | np.dtype | PurePath)


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dense_tensor(value: Any) -> bool:
    """Sparse, lazy and meta tensors have no flat buffer, and are split as torch pickles them."""
    torch = sys.modules.get("torch")
    if not (torch and is_tensor(value)) or torch.nn.parameter.is_lazy(value):
        return False
    is_special = value.is_meta or value.is_nested or value.is_quantized
    return value.layout == torch.strided and not is_special


def is_fixture(value: Any) -> bool:
    """Return whether `value` leads to the whole test session, as `request` and `runs` do."""
    pytest, runs = sys.modules.get("pytest"), sys.modules.get("pytest_claims.runs.runs")
    kinds = (pytest.FixtureRequest, pytest.Config, pytest.Item) if pytest else ()
    return issubclass(type(value), (*kinds, runs.Runs) if runs else kinds)


def is_generator(value: Any) -> bool:
    torch_type = getattr(sys.modules.get("torch"), "Generator", random.Random)
    return issubclass(
        type(value), (np.random.Generator, np.random.RandomState, random.Random, torch_type)
    )


def get_generator_state(generator: Any) -> Any:
    """Return the state of a NumPy, Python or torch generator, in a form that `==` compares."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return repr(bits.state), getattr(bits.seed_seq, "n_children_spawned", 0)
    if isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)["state"]
        return [np.asarray(part).tobytes() for part in state.values()]
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()[1]
    return generator.get_state().numpy().tobytes()


def get_global_generators() -> dict[str, Any]:
    """Return the generators that each draw seeds, by the module that must be imported for each."""
    generators = {"numpy": np.random.mtrand._rand, "random": random._inst}
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generators["torch"] = generator
    return generators


def view_bytes(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class PlainDataPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise ValueError("the value is not of a built-in type")


def hash_plain(value: Any) -> str | None:
    """Hash built-in containers and numbers at C's speed. Return None for anything else."""
    with suppress(ValueError, RecursionError):
        # marshal takes an array for its bytes, and pickle orders a set anew in each process.
        (pickler := PlainDataPickler(BytesIO(), 5)).fast = True
        pickler.dump(value)
        return xxh3_128_hexdigest(marshal.dumps(value, 2))
    return None


class StructuralHasher:
    """Hashes data by its content. Subclasses decide what code and arrays contribute."""

    def hash(self, root: Any) -> str:
        """Equal copies of an object count as the object itself."""
        # By id: the digest, or the depth while it is open. The object is kept so no id is reused.
        visited: dict[int, tuple[object, Any]] = {}
        tokens: list[object] = []
        stack: list[tuple[Any, list[object], Iterator[Any]]] = [(None, tokens, iter([root]))]
        while stack:
            parent, parent_tokens, children = stack[-1]
            for child in children:
                if type(child) in ATOM_TYPES:
                    parent_tokens.append(hex(child).encode() if type(child) is int else [child])
                elif id(child) in visited:
                    parent_tokens.append(visited[id(child)][0])
                else:
                    visited[id(child)] = len(stack), child
                    label, grandchildren = self.split(child)
                    stack.append((child, [label], iter(grandchildren)))
                    break
            else:
                stack.pop()
                if type(parent) in (set, frozenset):
                    parent_tokens.sort(key=repr)
                if stack:
                    visited[id(parent)] = (digest := hash_parts(parent_tokens)), parent
                    stack[-1][1].append(digest)
        return hash_parts(tokens)

    def split(self, value: Any) -> Node:
        kind = type(value)
        if kind in (tuple, list, set, frozenset):
            return kind.__name__, value
        if kind is dict:
            return "dict", (part for item in value.items() for part in item)
        if is_fixture(value):
            return "fixture", ()
        if kind is FunctionType:
            return self.split_function(value)
        if kind is MethodType:
            return "object", [MethodType, (value.__func__, value.__self__)]
        if kind is CodeType:
            return summarize_code(value).digest, ()
        if issubclass(kind, type):
            return self.split_class(value)
        if issubclass(kind, ModuleType):
            return self.split_module(value)
        if issubclass(kind, np.ndarray):
            return self.split_array(value)
        if issubclass(kind, PurePath):
            return "path", [str(value)]
        if issubclass(kind, Enum):
            return "member", [kind, value.name, value.value]
        if is_dense_tensor(value):
            return self.split_tensor(value)
        if issubclass(kind, IOBase) and kind not in (BytesIO, StringIO):
            return self.split_file(value)
        if is_generator(value):
            return self.split_generator(value)
        # The content of a functools.cache or of a Numba dispatcher does not change a result.
        if hasattr(kind, "cache_info") or (
            str(kind.__module__).startswith("numba.") and callable(value)
        ):
            options = getattr(value, "targetoptions", None)
            return "wrapper", [kind, getattr(value, "__wrapped__", None), options]
        return self.split_instance(value)

    def split_array(self, array: np.ndarray) -> Node:
        if type(array) is not np.ndarray:
            return "subclass", [type(array), np.asarray(array), getattr(array, "__dict__", None)]
        if array.dtype.hasobject:
            return ("array", array.dtype.descr, array.shape), array.ravel().tolist()
        return self.hash_array(array), ()

    def split_tensor(self, tensor: Any) -> Node:
        flat = tensor.detach().cpu().resolve_conj().contiguous().reshape(-1)
        content = flat.view(sys.modules["torch"].uint8).numpy()
        label = [*map(str, (tensor.dtype, tensor.layout, tensor.device, tensor.shape))]
        gradient = tensor.grad if tensor.is_leaf else None
        return label, [type(tensor), tensor.requires_grad, content, gradient, vars(tensor)]

    def split_file(self, file: Any) -> Node:
        return "file", ()  # Reducing it would read it.

    def split_generator(self, generator: Any) -> Node:
        for name, global_generator in get_global_generators().items():
            if generator is global_generator:
                return ("global generator", name), ()
        return ("generator", hash_parts(get_generator_state(generator))), ()

    def split_instance(self, value: Any) -> Node:
        kind = type(value)
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # Each library raises its own type for an object that it cannot pickle.
            return "opaque", [kind, getattr(value, "__dict__", None)]
        if isinstance(reduced, str):
            return (getattr(value, "__module__", None), reduced), [kind]
        return "object", [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def hash_array(self, array: np.ndarray) -> str:
        """An array that is not contiguous is copied in parts of 16 MB."""
        digest, rows = xxh3_128(), np.atleast_1d(array.T if array.flags.fnc else array)
        for part in np.array_split(rows, rows.nbytes >> 24) if rows.nbytes >> 25 else [rows]:
            digest.update(view_bytes(part))
        return hash_parts(array.dtype.descr, array.shape, array.flags.fnc, digest.digest())

    def split_function(self, function: FunctionType) -> Node:
        raise NotImplementedError

    def split_class(self, cls: type) -> Node:
        raise NotImplementedError

    def split_module(self, module: ModuleType) -> Node:
        raise NotImplementedError
