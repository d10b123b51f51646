"""Records which fields of which set-ups are read, so that a report names only what ran."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytest_claims.setups.fields import get_own_fields

# By class name and field name: the values that were read.
FieldUsage = dict[str, dict[str, list[Any]]]
MAX_VALUE_COUNT = 32
# Copying, comparing, printing or validating a set-up does not count as reading it.
IGNORED_CODE = {get_own_fields.__code__, dataclasses.replace.__code__}
IGNORED_METHODS = {"__post_init__", "__repr__", "__eq__", "__hash__"}

_active_trackers: list["FieldTracker"] = []


def summarize_value(value: Any) -> Any:
    """Convert the value of a field to JSON."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple | range) and len(value) <= MAX_VALUE_COUNT:
        return [summarize_value(item) for item in value]
    if isinstance(value, dict) and len(value) <= MAX_VALUE_COUNT:
        return {str(key): summarize_value(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float | str):
        return float(value) if isinstance(value, float) else str(value)
    if hasattr(value, "shape"):
        return f"array {tuple(value.shape)}"
    return getattr(value, "__qualname__", None) or " ".join(repr(value).split())[:200]


def merge_usage(usage: FieldUsage, other: FieldUsage) -> None:
    for class_name, fields in other.items():
        for name, values in fields.items():
            known = usage.setdefault(class_name, {}).setdefault(name, [])
            known += [value for value in values if value not in known]
            if len(known) > MAX_VALUE_COUNT and all(type(v) in (int, float) for v in known):
                known[MAX_VALUE_COUNT - 2 :] = min(known), max(known)
            del known[MAX_VALUE_COUNT:]


def is_ignored_read() -> bool:
    frame = inspect.currentframe()
    while frame and not (frame.f_code in IGNORED_CODE or frame.f_code.co_name in IGNORED_METHODS):
        frame = frame.f_back
    return frame is not None


class FieldTracker:
    """Overrides `__getattribute__` of the classes, only for as long as it is installed."""

    def __init__(self, usage: FieldUsage, classes: Iterable[type]) -> None:
        self.usage, self.classes = usage, list(classes)
        self.patched_classes: list[Any] = []
        self.recorded: dict[tuple[type, str, int], Any] = {}

    def install(self) -> None:
        def get_attribute(setup: Any, name: str) -> Any:
            value = object.__getattribute__(setup, name)
            if (type(setup), name, id(value)) not in self.recorded:
                self.record(setup, name, value)
            return value

        cls: Any
        for cls in self.classes:
            if cls.__getattribute__ is object.__getattribute__:
                cls.__getattribute__ = get_attribute
                self.patched_classes.append(cls)

    def uninstall(self) -> None:
        while self.patched_classes:
            del self.patched_classes.pop().__getattribute__

    def record(self, setup: Any, name: str, value: Any) -> None:
        cls = type(setup)
        fields = cls.__dataclass_fields__
        if name in fields and fields[name].init:
            names = [name]
        elif name == "__dict__" or not (name.startswith("__") or hasattr(cls, name)):
            # A precomputed attribute may derive from any field.
            names = [field.name for field in dataclasses.fields(cls) if field.init]
        else:
            return
        if is_ignored_read():
            return
        self.recorded[cls, name, id(value)] = value
        for field_name in names:
            field_value = object.__getattribute__(setup, field_name)
            if fields[field_name].repr and not dataclasses.is_dataclass(type(field_value)):
                entry = {field_name: [summarize_value(field_value)]}
                merge_usage(self.usage, {cls.__name__: entry})


@contextmanager
def track_fields(usage: FieldUsage, classes: Iterable[type] = ()) -> Iterator[None]:
    """Add the reads of `classes` and their subclasses to `usage`, suspending any outer tracking."""
    outer_trackers = _active_trackers[-1:]
    for outer in outer_trackers:
        outer.uninstall()
    _active_trackers.append(tracker := FieldTracker(usage, classes))
    tracker.install()
    try:
        yield
    finally:
        _active_trackers.pop().uninstall()
        for outer in outer_trackers:
            outer.install()
