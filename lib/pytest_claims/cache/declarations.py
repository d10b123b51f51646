"""The `cacheable` declaration.

It is stored in the attribute `__cacheable__`, so a package can set it without importing this one.
"""

import os
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any, TypedDict

ATTRIBUTE = "__cacheable__"
FileName = str | os.PathLike[str]
Files = FileName | Iterable[FileName] | Callable[[Any], FileName | Iterable[FileName]]


class Declaration(TypedDict, total=False):
    files: Any
    environment: tuple[str, ...]


def cacheable(
    target: Any = None, *, files: Files = (), environment: str | Iterable[str] = ()
) -> Any:
    """Declare that a result depends only on the arguments, the source, these inputs and the seed.

    Args:
        target: A function or a class, or `__name__` for a whole module or package.
        files: The files and directories that the code reads. On a class, this may be a function
            that returns them for an instance.
        environment: The names of the environment variables that the code reads.
    """
    declaration = Declaration(
        files=files if callable(files) else to_names(files), environment=to_names(environment)
    )

    def declare(target: Any) -> Any:
        if isinstance(target, str):
            if target not in sys.modules:
                raise ValueError(
                    f"cacheable({target!r}) names no imported module; pass __name__ for a module, "
                    "or files=[...] for a file"
                )
            target = sys.modules[target]
        if callable(files) and not isinstance(target, type):
            raise TypeError(f"files={files!r} is a function, which only a class may declare")
        setattr(target, ATTRIBUTE, declaration)
        return target

    return declare if target is None else declare(target)


def to_names(names: FileName | Iterable[FileName]) -> tuple[str, ...]:
    return tuple(str(name) for name in ([names] if isinstance(names, str | os.PathLike) else names))


def get_own_declaration(definition: Any) -> Declaration | None:
    """Return the declaration on `definition` itself. A subclass does not inherit one."""
    return getattr(definition, "__dict__", {}).get(ATTRIBUTE)


def is_declared(definition: Any) -> bool:
    """Return whether a function or a class has a declaration of its own, or by its module."""
    module_name = get_module_name(definition)
    return (
        get_own_declaration(definition) is not None
        or get_module_declaration(module_name) is not None
        or module_name.startswith("pytest_claims.")
    )


def may_be_cacheable(function: Any) -> bool:
    """Return False for a plain function or method that has no declaration."""
    if isinstance(function, MethodType):
        has_declared_class = get_own_declaration(type(function.__self__)) is not None
        return has_declared_class or may_be_cacheable(function.__func__)
    return not isinstance(function, FunctionType) or is_declared(function)


def get_module_name(definition: Any) -> str:
    # functools.wraps changes `__module__`, but not the globals in which a function runs.
    is_function = isinstance(definition, FunctionType)
    return str(definition.__globals__.get("__name__") if is_function else definition.__module__)


def get_module_declaration(module_name: str) -> Declaration | None:
    """Return the declaration of the module, or of the nearest package that contains it."""
    while module_name:
        if (declaration := get_own_declaration(sys.modules.get(module_name))) is not None:
            return declaration
        module_name = module_name.rpartition(".")[0]
    return None
