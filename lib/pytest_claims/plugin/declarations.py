"""How a claim, its control and its experiment are declared. This module does not import NumPy."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_claims.plugin.options import SCALES
from pytest_claims.setups.fields import get_settings, is_setup

# The set-up that a claim runs on, once its control and the user's overrides are applied.
SETUP = pytest.StashKey[Any]()


@dataclass(frozen=True)
class Control:
    reason: str
    variants: tuple[type, ...]
    changes: Mapping[str, Any]


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    control: Control | None
    origin: str
    is_headline: bool
    note: str | None
    allow_fixed_seed: bool
    allow_modified: tuple[str, ...]


@dataclass(frozen=True)
class ScaledExperiment:
    scale: str
    setup: Any
    paper_sizes: Mapping[str, float] = field(default_factory=dict)


def get_claim(node: pytest.Item) -> Claim | None:
    """Another project's own `claim` mark does not make a claim."""
    arguments = (argument for mark in node.iter_markers("claim") for argument in mark.args)
    return next((argument for argument in arguments if isinstance(argument, Claim)), None)


def control(reason: str, *variants: type, **changes: Any) -> Control:
    """Declare a set-up on which the claim is false.

    Args:
        reason: What is different, as reports show it.
        *variants, **changes: As in `changed`.
    """
    return Control(reason, variants, changes)


def claim(
    id: str,
    statement: str,
    *,
    control: Control | None = None,
    origin: str = "paper",
    headline: bool = False,
    note: str | None = None,
    allow_fixed_seed: bool = False,
    allow_modified: str | Iterable[str] = (),
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a test function a claim.

    Args:
        id: `topic.name`. The topic becomes a mark.
        statement: The claim in words, which stands alone in a report.
        control: A set-up on which the same test must be contradicted.
        origin: Where the statement comes from.
        headline: Whether the HTML report opens on this claim.
        note: What every report must say beside the verdict, such as that another scale fails.
        allow_fixed_seed: Accept runs that reseed a global generator to one value. Reports show it.
        allow_modified: The names of the variables that draws may modify. Reports show them.
    """
    if not re.fullmatch(r"[A-Za-z]\w*\.[\w.-]+", id) or id.partition(".")[0] in SCALES:
        raise ValueError(f"a claim's id must look like topic.some-name, not {id!r}")
    names = (allow_modified,) if isinstance(allow_modified, str) else tuple(allow_modified)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"allow_modified takes the names of variables, not {allow_modified!r:.80}")
    return pytest.mark.claim(
        Claim(id, statement, control, origin, headline, note, allow_fixed_seed, names)
    )


def experiment(*, paper: Mapping[str, float] | None = None, **scales: Any) -> Any:
    """Return a fixture that yields a set-up at each scale.

    Args:
        paper: The paper's sizes by field. A set-up that is smaller in one is shown as reduced.
        **scales: A dataclass for `quick`, `slow` or `gpu`.
    """
    for scale, setup in scales.items():
        if scale not in SCALES or not is_setup(setup):
            raise ValueError(f"{scale}= must be one of {', '.join(SCALES)}, and hold a dataclass")
        if unknown := (paper or {}).keys() - get_settings(setup).keys():
            raise ValueError(f"paper= names {', '.join(unknown)}, which the set-up does not have")

    def get_setup(request: pytest.FixtureRequest) -> Any:
        """A set-up, at each of its scales."""
        if SETUP not in request.node.stash:
            raise TypeError(f"the experiment {request.fixturename!r} is for tests with @claim")
        return request.node.stash[SETUP]

    params = [ScaledExperiment(scale, setup, paper or {}) for scale, setup in scales.items()]
    return pytest.fixture(get_setup, params=params, ids=list(scales))
