"""A call, the draws that are requested of it, and their results."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_claims.runs.values import Encoded
from pytest_claims.setups.tracking import FieldUsage
from pytest_claims.state.snapshot import Snapshot


@dataclass(eq=False)
class Call:
    """`function(*args, rng)`.

    Attributes:
        digest: Of the state that the call can reach. It tells apart two calls with one name.
        snapshots: Of the arguments and of their code, if no user code has run since.
        undeclared_names: The functions and classes that keep the call from being cached.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    digest: str = ""
    snapshots: tuple[Snapshot, ...] = ()
    undeclared_names: Sequence[str] = ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__qualname__", "the function")

    def name_parts(self) -> dict[str, Any]:
        """Return the function, as `self`, and its arguments by their parameters' names."""
        names: list[str] = []
        with suppress(TypeError, ValueError):
            names = list(inspect.signature(self.function).parameters)[: len(self.args)]
        names += [f"argument {index + 1}" for index in range(len(names), len(self.args))]
        parts = dict(zip(names, self.args, strict=True))
        return parts | {"function" if "self" in parts else "self": self.function}

    def __str__(self) -> str:
        owner = [self.function.__self__] if hasattr(self.function, "__self__") else []
        arguments = ", ".join(f"{argument!r:.400}" for argument in (*owner, *self.args))
        return f"{getattr(self.function, '__qualname__', self.function)}({arguments})"


class Draw(NamedTuple):
    """The result of one execution of a call.

    Attributes:
        uses_seed: Whether it or an earlier draw of its job consumed the seeded generators.
        reseeds: The calls with which it seeded a global generator.
        created_at: When it finished. This also tells two executions with one seed apart.
        new_files: The files that it read, and that were written during its request.
        module_digests: In the cache, the local modules that it used and that its key omits.
    """

    value: Encoded
    uses_seed: bool
    reseeds: tuple[str, ...]
    usage: FieldUsage
    seconds: float
    created_at: float
    new_files: tuple[str, ...] = ()
    module_digests: tuple[tuple[str, str], ...] = ()


class Batch(NamedTuple):
    """Draws of one call. Each has a seed index and, for a measure, a run as its input."""

    stream: object
    seed_indices: Sequence[object]
    inputs: Sequence[Encoded] = ()

    def select(self, positions: Sequence[int]) -> "Batch":
        inputs = [self.inputs[position] for position in positions] if self.inputs else ()
        return Batch(self.stream, [self.seed_indices[position] for position in positions], inputs)


@dataclass(eq=False)
class Job:
    """A batch to be completed. `draws` holds the finished ones by their position in the batch.

    Attributes:
        cost: A number proportional to the duration of one draw, or 0 if that is unknown.
        input_versions: For a measure, the `created_at` of each run.
        is_storable: False for a measure of runs that are not in the cache.
    """

    call: Call
    batch: Batch
    cost: float = 0.0
    input_versions: Sequence[float] = ()
    is_storable: bool = True
    draws: dict[int, Draw] = field(default_factory=dict)

    def list_missing(self) -> list[int]:
        return [index for index in range(len(self.batch.seed_indices)) if index not in self.draws]

    def list_draws(self) -> list[Draw]:
        return [self.draws[index] for index in range(len(self.batch.seed_indices))]
