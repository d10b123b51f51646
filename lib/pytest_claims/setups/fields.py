"""Set-ups are frozen dataclasses. The fields of a nested set-up count as the outer one's."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

Setup = TypeVar("Setup")


def get_own_fields(setup: Any) -> dict[str, Any]:
    return {field.name: getattr(setup, field.name) for field in fields(setup) if field.init}


def is_setup(value: Any) -> bool:
    return is_dataclass(value) and not isinstance(value, type)


def walk_setups(setup: Any) -> Iterator[Any]:
    """Yield `setup`, and then the set-ups nested in it."""
    yield setup
    for inner in filter(is_setup, get_own_fields(setup).values()):
        yield from walk_setups(inner)


def get_settings(setup: Any) -> dict[str, Any]:
    """Return the displayed fields by name. An outer field hides an inner one of the same name."""
    settings: dict[str, Any] = {}
    for part in walk_setups(setup):
        displayed_names = {field.name for field in fields(part) if field.repr}
        for name, value in get_own_fields(part).items():
            if name in displayed_names and not is_setup(value):
                settings.setdefault(name, value)
    return settings


def get_defaults(setup: Any) -> dict[str, Any]:
    """Return the default of each field, or `dataclasses.MISSING`."""
    parts = reversed(list(walk_setups(setup)))
    return {field.name: field.default for part in parts for field in fields(part)}


def list_classes(setup: Any) -> list[type]:
    return [type(part) for part in walk_setups(setup)]


def list_subclasses(cls: type) -> list[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    return [member for child in subclasses for member in (child, *list_subclasses(child))]


def suggest_field(name: str, setups: Iterable[Any]) -> str:
    """Name the field that `name` may mean. A field lists its usual names in `metadata`."""
    all_fields = [
        field for setup in setups for part in walk_setups(setup) for field in fields(part)
    ]
    names = {field.name: field.name for field in all_fields if field.init}
    synonyms = {s: field.name for field in all_fields for s in field.metadata.get("synonyms", ())}
    matches = get_close_matches(name, synonyms | names, n=1)
    hint = f"did you mean {(synonyms | names)[matches[0]]}? " if matches else ""
    return f"{hint}The fields are {', '.join(sorted(names)) or 'none'}"


def changed(setup: Setup, *variants: type, **changes: Any) -> Setup:
    """Return a modified copy of a set-up.

    Args:
        setup: A dataclass instance.
        *variants: Subclasses, each of which replaces the class that it derives from.
        **changes: New values for fields of `setup` or of the set-ups nested in it.
    """
    names = {name for part in walk_setups(setup) for name in get_own_fields(part)}
    for name in sorted(changes.keys() - names):
        hint = suggest_field(name, [setup])
        raise ValueError(f"{type(setup).__name__} has no field {name}; {hint}")
    modified = apply_changes(setup, variants, changes)
    for variant in variants:
        if variant not in list_classes(modified):
            class_names = ", ".join(cls.__name__ for cls in list_classes(setup))
            name = getattr(variant, "__name__", str(variant))
            raise ValueError(f"{name} replaces nothing: it must derive from one of {class_names}")
    return modified


def apply_changes(setup: Any, variants: tuple[type, ...], changes: dict[str, Any]) -> Any:
    values = get_own_fields(setup)
    inner_changes = {name: value for name, value in changes.items() if name not in values}
    for name, value in values.items():
        if name in changes:
            values[name] = changes[name]
        elif is_setup(value):
            values[name] = apply_changes(value, variants, inner_changes)
    subclasses = (cls for cls in variants if isinstance(cls, type) and issubclass(cls, type(setup)))
    return next(subclasses, type(setup))(**values)


def parse_value(name: str, text: str, current: Any) -> Any:
    """Parse `text` as a value of the type that the field `name` currently has."""
    if isinstance(current, str):
        return text.strip("'\"")
    if isinstance(current, dict) and current:  # Either "128:24,256:16", or values alone.
        pairs = [part.split(":") for part in text.strip("{} ").split(",")]
        items = [parse_value(name, ",".join(pair), next(iter(current.items()))) for pair in pairs]
        return dict(items) if ":" in text else tuple(value for (value,) in items)
    if isinstance(current, tuple) and current:
        parts = text.strip("()[], ").split(",")
        return tuple(parse_value(name, part.strip(), current[0]) for part in parts)
    try:
        value = ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError):
        value = text
    if type(value) in (int, float) and isinstance(current, float):
        return float(value)
    if type(value) is float and type(current) is int and value.is_integer():
        return int(value)
    if type(value) is type(current) or (current is None and type(value) in (int, float)):
        return value
    raise ValueError(f"{name} takes a value such as {current!r}, not {text!r}")
