"""Seeds the global generators of NumPy, Python, torch and Numba, and observes how a draw uses them.

The generators of NumPy and Python do not remember their seeds, so recording subclasses replace
their types during the draws. test_forking.py and test_independence.py fail if one of the private
names that this relies on changes.
"""

import _random
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from pytest_claims.cache.sources import hash_parts
from pytest_claims.state.hashing import get_generator_state, get_global_generators

MT19937_STATE_SIZE = 624
# By function: its latest argument in the current draw.
_reseeds: dict[str, Any] = {}


class MT19937(np.random.MT19937):
    """NumPy compares the name of this class with the name in a saved state."""

    def _legacy_seeding(self, seed: Any) -> None:
        _reseeds["np.random.seed"] = seed
        super()._legacy_seeding(seed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "state":
            _reseeds["np.random.seed"] = f"state {hash_parts(value)[:8]}"
        super().__setattr__(name, value)


class RandomRecorder(_random.Random):
    __slots__ = ()

    def seed(self, seed: Any = None) -> None:
        _reseeds["random.seed"] = seed
        super().seed(seed)

    def setstate(self, state: Any) -> None:
        _reseeds["random.seed"] = f"state {hash_parts(state)[:8]}"
        super().setstate(state)


class RecordingRandom(random.Random, RandomRecorder):
    """`random.seed` is bound to `Random.seed`, whose call to super() reaches the recorder."""


@contextmanager
def isolate_global_generators() -> Iterator[None]:
    """Record reseeding, and restore the states of the generators afterwards."""
    python_generator = get_global_generators()["random"]
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(setattr, python_generator, "__class__", type(python_generator))
        python_generator.__class__ = RecordingRandom
        stack.callback(set_bit_generator, get_bit_generator())
        set_bit_generator(MT19937(0))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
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


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed & 0xFFFFFFFF)  # A longer seed takes eight times as long to set.
    random.seed(seed >> 96)
    if sys.modules.get("torch"):
        get_torch_seeder()(seed >> 192)
    if numba := sys.modules.get("numba._helperlib"):
        numba.rnd_seed(numba.rnd_get_np_state_ptr(), seed >> 128 & 0xFFFFFFFF)
        numba.rnd_seed(numba.rnd_get_py_state_ptr(), seed >> 160 & 0xFFFFFFFF)
    _reseeds.clear()


def create_rng(seed: int) -> np.random.Generator:
    """Return `np.random.default_rng(seed)`, without its slow conversion of a 256-bit integer."""
    words = np.frombuffer(seed.to_bytes(32, "little"), "<u4")
    return np.random.Generator(np.random.PCG64(words))


class DrawGenerators:
    """The generators of one draw. Create it before the draw, and query it afterwards."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng, self.module_count = seed, create_rng(seed), len(sys.modules)
        self.had_torch = bool(sys.modules.get("torch"))
        self.had_numba = bool(sys.modules.get("numba"))
        seed_global_generators(seed)

    def list_reseeds(self) -> tuple[str, ...]:
        """Describe the last seed that the draw gave to each global generator."""
        reseeds = [f"{name}({seed})" for name, seed in _reseeds.items() if seed is not None]
        torch = sys.modules.get("torch")
        if torch and self.had_torch and (seed := torch.initial_seed()) != self.seed >> 192:
            reseeds.append(f"torch.manual_seed({seed})")
        # Numba's seed cannot be observed, so its final state stands in for it.
        for position, key in get_numba_states():
            if position != MT19937_STATE_SIZE:
                reseeds.append(f"a seed in Numba code (state {position}, {key[0]})")
        return tuple(reseeds)

    def was_seeded(self) -> bool:
        """Return False if an import during the draw created or reseeded a generator."""
        if len(sys.modules) == self.module_count:
            return True
        if not self.had_torch and (torch := sys.modules.get("torch")):
            unused = torch.Generator().manual_seed(torch.initial_seed())
            if get_generator_state(unused) != get_generator_state(torch.default_generator):
                return False
        positions = {position for position, _ in get_numba_states()}
        return not _reseeds and (self.had_numba or positions <= {MT19937_STATE_SIZE})

    def was_used(self) -> bool:
        """Return whether the draw consumed randomness from its seed. This reseeds the globals."""
        bits: Any = self.rng.bit_generator
        if (
            bits.state != create_rng(self.seed).bit_generator.state
            or bits.seed_seq.n_children_spawned
        ):
            return True
        final_states, reseeded = get_global_states(), set(_reseeds)
        if not self.had_torch or sys.modules["torch"].initial_seed() != self.seed >> 192:
            reseeded.add("torch.manual_seed")
        seed_global_generators(self.seed)
        initial_states = get_global_states()
        return any(
            final_states[name] != initial_states[name] for name in final_states.keys() - reseeded
        )
