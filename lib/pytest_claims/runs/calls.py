"""A call, the draws that are requested of it, and their execution in the current process."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from pytest_claims.cache import sources
from pytest_claims.cache.declarations import get_module_declaration
from pytest_claims.cache.keys import StateHasher
from pytest_claims.runs.errors import StateChangedError
from pytest_claims.runs.seeding import derive_seed
from pytest_claims.runs.values import Encoded, encode
from pytest_claims.setups.tracking import FieldUsage, track_fields
from pytest_claims.state.generators import DrawGenerators, isolate_global_generators
from pytest_claims.state.hashing import get_generator_state

SINGLE_THREAD_VARIABLES = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
SINGLE_THREAD_VARIABLES["VECLIB_MAXIMUM_THREADS"] = "1"
MODULE_GENERATOR = "a generator of their module or their arguments"


class Draw(NamedTuple):
    """The result of one execution of a call.

    Attributes:
        uses_seed: Whether it or an earlier draw of its batch consumed the seeded generators.
        reseeds: The other sources of randomness that it used, which may be shared with other draws.
        is_seeded: False if it must be repeated, since it imported a generator that had no seed.
        created_at: When it finished. This also tells two executions with one seed apart.
    """

    value: Encoded
    uses_seed: bool
    reseeds: tuple[str, ...]
    is_seeded: bool
    usage: FieldUsage
    seconds: float
    created_at: float


class Call:
    """`function(*args, rng)`, with a digest of the state that it can reach.

    `modules` holds local modules that the function imports while it runs.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        modules: tuple[ModuleType, ...] = (),
        hasher: StateHasher | None = None,
    ) -> None:
        self.function, self.args, self.modules = function, args, modules
        self.digest, self.reach = (hasher or StateHasher()).hash_call(self.parts)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.function, self.args, self.modules

    @property
    def name(self) -> str:
        return getattr(self.function, "__qualname__", "the function")

    def __str__(self) -> str:
        owner = [self.function.__self__] if hasattr(self.function, "__self__") else []
        arguments = ", ".join(f"{argument!r:.400}" for argument in (*owner, *self.args))
        return f"{getattr(self.function, '__qualname__', self.function)}({arguments})"

    def is_unchanged(self, hasher: StateHasher | None = None) -> bool:
        return (hasher or StateHasher()).hash_call(self.parts)[0] == self.digest

    def include_imports(self, hasher: StateHasher, names: Iterable[str] = ()) -> "Call":
        """Return the call with the state of the local modules that it imports, and of `names`.

        The modules of a declared package are left out: the cache identifies them by their source.
        """
        missing_names = sorted(
            name
            for name in {*self.reach.imports, *names} - {module.__name__ for module in self.modules}
            if get_module_declaration(name) is None and sources.is_local(name)
        )
        if not self.reach.undeclared:
            sources.import_modules(missing_names)
        if modules := [sys.modules[name] for name in missing_names if name in sys.modules]:
            extended = Call(self.function, self.args, (*self.modules, *modules), hasher)
            return extended.include_imports(hasher)
        return self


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


@contextmanager
def limit_threads() -> Iterator[None]:
    """Sums depend on the number of threads, so every draw gets one, wherever it runs."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SINGLE_THREAD_VARIABLES))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


def execute_batch(call: Call, batch: Batch) -> list[Draw]:
    """Execute the draws one after another in the current process, with no isolation."""
    __tracebackhide__ = True
    draws: list[Draw] = []
    usage: FieldUsage = {}
    uses_seed = False
    own_generators = call.reach.generators.values()
    own_states = [*map(get_generator_state, own_generators)]
    with isolate_global_generators(), track_fields(usage, call.reach.setup_classes):
        for position, seed_index in enumerate(batch.seed_indices):
            start_time = time.time()
            generators = DrawGenerators(derive_seed(batch.stream, seed_index))
            inputs = batch.inputs[position : position + 1]
            try:
                value = encode(call.function(*call.args, *inputs, generators.rng))
            except (Exception, SystemExit) as error:
                is_replicate = isinstance(seed_index, int)
                label = f"replicate {seed_index}" if is_replicate else f"draw {seed_index[1]}"  # type: ignore[index]
                error.add_note(f"in the run {call}, {label}")
                raise
            reseeds, is_seeded = generators.list_reseeds(), generators.was_seeded()
            if own_states and own_states != [*map(get_generator_state, own_generators)]:
                reseeds += (MODULE_GENERATOR,)
            uses_seed, end_time = uses_seed or generators.was_used(), time.time()
            seconds = end_time - start_time
            draws.append(Draw(value, uses_seed, reseeds, is_seeded, usage, seconds, end_time))
    return draws


def execute_on_copies(call: Call, copy_call: Callable[[], Call], batch: Batch) -> list[Draw]:
    """Execute the draws on the copy `call`, or each on a new copy if they modify it.

    Raises:
        StateChangedError: The draws modified state that `copy_call` does not copy.
    """
    __tracebackhide__ = True

    def copy_unchanged_call() -> Call:
        if (copy := copy_call()).digest != call.digest:
            raise StateChangedError(
                f"{call} modifies a global variable, its closure, or an argument that cannot be "
                "copied; create that object inside the function, or pass it as an argument"
            )
        return copy

    draws = execute_batch(call, batch)
    is_modified = not call.is_unchanged()
    for position, draw in enumerate(draws):
        if (is_modified and position > 0) or not draw.is_seeded:
            (draws[position],) = execute_batch(copy_unchanged_call(), batch.select([position]))
    if is_modified:
        copy_unchanged_call()
    return draws
