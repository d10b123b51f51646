"""The modules that a worker's draws find by name, which no analysis of their code can foresee."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from pytest_claims.cache import sources
from pytest_claims.cache.errors import UncacheableError
from pytest_claims.state.origins import is_local

# The modules that the key of any call in this process has covered.
_keyed_names: set[str] = set()


@cache
def has_local_source(module_name: str) -> bool:
    is_main = module_name.startswith("__")
    return not is_main and is_local(module_name) and bool(sources.find_source(module_name))


def is_users_access() -> bool:
    return is_local(str(sys._getframe(2).f_globals.get("__name__")))


@contextmanager
def record_module_use(keyed_names: Collection[str], used_names: set[str]) -> Iterator[None]:
    """Add the local modules outside `keyed_names` to `used_names`, unless the draws leave them be.

    That is known only of a module that another call imported by an import statement.
    """

    class RecordedModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if not name.startswith("__") or (name == "__dict__" and is_users_access()):
                used_names.add(super().__getattribute__("__name__"))
            return super().__getattribute__(name)

    _keyed_names.update(keyed_names)
    modules = {name: sys.modules.get(name) for name in _keyed_names.difference(keyed_names)}
    recorded = {n: m for n, m in modules.items() if type(m) is ModuleType and has_local_source(n)}
    with ExitStack() as stack:
        for module in recorded.values():
            stack.callback(setattr, module, "__class__", ModuleType)
            module.__class__ = RecordedModule
        yield
    names = sys.modules.keys() - recorded.keys() - set(keyed_names)
    used_names.update(filter(has_local_source, names))
    used_names.update(filter(has_local_source, list(sources.walk_imports(used_names))))
    used_names.difference_update(keyed_names)


@contextmanager
def provide_test_modules(variables_by_module: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """Make the code that arrived by value importable, for pickle and for Numba.

    Raises:
        UncacheableError: A draw looked for a variable that did not arrive.
    """
    missing_names = []

    def report_missing(name: str) -> None:
        if not name.startswith("__") and is_users_access():
            missing_names.append(name)
        raise AttributeError(name)

    replaced_modules = {name: sys.modules.get(name) for name in variables_by_module}
    for name, variables in variables_by_module.items():
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(variables, __getattr__=report_missing)
    try:
        yield
    finally:
        for name, replaced in replaced_modules.items():
            del sys.modules[name]
            sys.modules.update({name: replaced} if replaced else {})
        if missing_names:
            raise UncacheableError(f"it looks up {missing_names[0]} in a test file by name")
