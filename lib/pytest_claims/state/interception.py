"""Observes two events inside a draw for which Python has no hook: imports, and cache misses.

test_loop.py fails if the private name that this uses changes.
"""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
from typing import Any
from unittest.mock import patch

# A function's new code must have as many free variables as the old one.
FORWARDER_SOURCE = """
def create_forwarder({names}):
    def forward(*args, _claims_target, **kwargs):
        return _claims_target(*args, **kwargs)
        ({names})
    return forward
"""


@contextmanager
def intercept_imports(create_context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Execute each outermost import of a new module by this thread inside `create_context()`."""
    bootstrap = vars(importlib)["_bootstrap"]
    find_and_load, thread_id, is_importing = bootstrap._find_and_load, threading.get_ident(), False

    def import_in_context(name: str, *args: Any) -> Any:
        nonlocal is_importing
        __tracebackhide__ = True
        if is_importing or name in sys.modules or threading.get_ident() != thread_id:
            return find_and_load(name, *args)
        is_importing = True
        try:
            with create_context():
                return find_and_load(name, *args)
        finally:
            is_importing = False

    with patch.object(bootstrap, "_find_and_load", import_in_context):
        yield


@contextmanager
def intercept_results(
    function: FunctionType, callback: Callable[[tuple[Any, ...], Any], None]
) -> Iterator[None]:
    """Call `callback(args, result)` whenever `function` returns, whoever refers to it."""
    code, keyword_defaults = function.__code__, function.__kwdefaults__
    original = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = keyword_defaults

    def call_original(*args: Any, **kwargs: Any) -> Any:
        callback(args, result := original(*args, **kwargs))
        return result

    scope: dict[str, Any] = {}
    names = [f"variable_{index}" for index in range(len(code.co_freevars))]
    exec(FORWARDER_SOURCE.format(names=", ".join(names)), scope)
    function.__code__ = scope["create_forwarder"](*names).__code__
    function.__kwdefaults__ = {"_claims_target": call_original}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keyword_defaults
