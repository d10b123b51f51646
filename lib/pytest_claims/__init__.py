"""Scientific claims as pytest tests: measurements with intervals, verdicts, cached runs, reports.

pytest loads this package in every project, so the public names are imported on first use.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_claims.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # pytest and Python probe modules for dunders, hooks and submodules; those must load nothing.
    is_probe = name.startswith(("_", "pytest")) and name != "__all__"
    if is_probe or find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return getattr(import_module("pytest_claims.api"), name)
