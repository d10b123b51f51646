"""Seeds the global generators of NumPy, Python, torch and Numba, and observes how a draw uses them.

The generators of NumPy and Python do not remember their seeds, so recording subclasses replace
their types during the draws. test_independence.py fails if a private name that this uses changes.
"""

import _random
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from pytest_claims.state.hashing import get_generator_state, get_global_generators

MT19937_STATE_SIZE = 624
PYTHON_GENERATOR = get_global_generators()["random"]
# In the current draw: each seeding function that was called, with its argument.
_reseeds: list[tuple[str, Any]] = []
# By generator state that the current draw has saved: the length of `_reseeds` at that time.
_saved_states: dict[object, int] = {}


def record_restored_state(function_name: str, state: object) -> None:
    """If a draw returns to a state that it saved, the seeds since then were private ones."""
    if (count := _saved_states.get(state)) is None:
        _reseeds.append((function_name, f"state {hash(state):x}"))
    else:
        _reseeds[count:] = [reseed for reseed in _reseeds[count:] if reseed[0] != function_name]


class MT19937(np.random.MT19937):
    """NumPy compares the name of this class with the name in a saved state."""

    def _legacy_seeding(self, seed: Any) -> None:
        _reseeds.append(("np.random.seed", seed))
        super()._legacy_seeding(seed)

    @property
    def state(self) -> Any:
        state = super().state
        _saved_states[*state["state"]["key"].tolist(), state["state"]["pos"]] = len(_reseeds)
        return state

    @state.setter
    def state(self, state: Any) -> None:
        words = *map(int, state["state"]["key"]), state["state"]["pos"]
        record_restored_state("np.random.seed", words)
        vars(np.random.MT19937)["state"].__set__(self, state)


class RandomRecorder(_random.Random):
    __slots__ = ()

    def seed(self, seed: Any = None) -> None:
        _reseeds.append(("random.seed", seed))
        super().seed(seed)

    def getstate(self) -> Any:
        _saved_states[state := super().getstate()] = len(_reseeds)
        return state

    def setstate(self, state: Any) -> None:
        record_restored_state("random.seed", state)
        super().setstate(state)


class RecordingRandom(random.Random, RandomRecorder):
    """`random.seed` is bound to `Random.seed`, whose call to super() reaches the recorder."""


def record_cuda_seed(set_seed: Callable[[int], None], seed: int) -> None:
    """`torch.manual_seed` calls CUDA's function too, under whatever name it was imported."""
    is_for_all_devices = sys._getframe(1).f_globals["__name__"] == "torch.random"
    _reseeds.append((f"torch{'' if is_for_all_devices else '.cuda'}.manual_seed", seed))
    set_seed(seed)


def record_torch_seeds(stack: ExitStack) -> None:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    for name in ("manual_seed", "manual_seed_all"):
        if cuda and not isinstance(set_seed := getattr(cuda, name), partial):
            stack.enter_context(patch.object(cuda, name, partial(record_cuda_seed, set_seed)))


@contextmanager
def restore_global_generators() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_reseeds.__setitem__, slice(None), _reseeds[:])
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


@contextmanager
def isolate_global_generators() -> Iterator[None]:
    """Record reseeding, and restore the states of the generators afterwards."""
    with restore_global_generators(), ExitStack() as stack:
        stack.callback(setattr, PYTHON_GENERATOR, "__class__", type(PYTHON_GENERATOR))
        PYTHON_GENERATOR.__class__ = RecordingRandom
        stack.callback(set_bit_generator, get_bit_generator())
        set_bit_generator(MT19937(0))
        yield


@cache
def get_torch_seeder() -> Any:
    torch = sys.modules["torch"]
    # torch.manual_seed is slow, since it queues work for devices that are absent.
    has_device = torch.cuda.is_available() or torch.backends.mps.is_available()
    return torch.manual_seed if has_device else torch.default_generator.manual_seed


def get_numba_states() -> list[Any]:
    if numba := sys.modules.get("numba._helperlib"):
        pointers = numba.rnd_get_np_state_ptr(), numba.rnd_get_py_state_ptr()
        return [numba.rnd_get_state(pointer) for pointer in pointers]
    return []


def get_global_states() -> dict[str, Any]:
    """Return the states of the global generators, by the function that seeds each."""
    states = {"np.random.seed": get_generator_state(get_global_generators()["numpy"])}
    states["random.seed"] = random.getstate()
    if torch := sys.modules.get("torch"):
        on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        tensors = torch.get_rng_state(), *on_devices
        states["torch.manual_seed"] = [tensor.numpy().tobytes() for tensor in tensors]
    return states


def create_rng(seed: int) -> np.random.Generator:
    """Return `np.random.default_rng(seed)`, without its slow conversion of a 256-bit integer."""
    words = np.frombuffer(seed.to_bytes(32, "little"), "<u4")
    return np.random.Generator(np.random.PCG64(words))


class DrawGenerators:
    """The generators of one draw. Create it before the draw, and query it afterwards."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, create_rng(seed)
        self.seed_globals()

    def seed_globals(self) -> None:
        np.random.seed(self.seed & 0xFFFFFFFF)  # A longer seed takes eight times as long to set.
        # This is `random.seed` without its two layers of Python.
        _random.Random.seed(PYTHON_GENERATOR, self.seed >> 96)
        PYTHON_GENERATOR.gauss_next = None
        self.has_torch = self.has_numba = False
        self.seed_new_libraries()
        _reseeds.clear()
        _saved_states.clear()

    def seed_new_libraries(self) -> None:
        if not self.has_torch and sys.modules.get("torch"):
            self.has_torch = True
            get_torch_seeder()(self.seed >> 192)
        if not self.has_numba and (numba := sys.modules.get("numba._helperlib")):
            self.has_numba = True
            numba.rnd_seed(numba.rnd_get_np_state_ptr(), self.seed >> 128 & 0xFFFFFFFF)
            numba.rnd_seed(numba.rnd_get_py_state_ptr(), self.seed >> 160 & 0xFFFFFFFF)

    def list_reseeds(self) -> list[tuple[str, Any]]:
        """List the seeds that the draw gave to the global generators, by function name."""
        reseeds = [reseed for reseed in _reseeds if reseed[1] is not None]
        if self.has_torch and (seed := sys.modules["torch"].initial_seed()) != self.seed >> 192:
            reseeds.append(("torch.manual_seed", seed))
        elif reseeds:  # Torch's state was restored, as by `fork_rng`.
            reseeds = [reseed for reseed in reseeds if reseed[0] != "torch.manual_seed"]
        # Numba's seed cannot be observed, so its final state stands in for it.
        for position, key in get_numba_states():
            if position != MT19937_STATE_SIZE:
                reseeds.append(("a seed in Numba code ", f"state {position}, {key[0]}"))
        return reseeds

    def was_used(self) -> bool:
        """Return whether the draw consumed randomness from its seed. This reseeds the globals."""
        if get_generator_state(self.rng) != get_generator_state(create_rng(self.seed)):
            return True
        final_states = get_global_states()
        reseeded = {name for name, _ in _reseeds if name != "torch.manual_seed"}
        reseeded |= {name for name, _ in self.list_reseeds()}
        self.seed_globals()
        initial_states = get_global_states()
        return any(
            final_states[name] != initial_states[name] for name in final_states.keys() - reseeded
        )
