"""Different states have different digests, and seeds depend on names alone."""

import functools
import threading
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from enum import Enum
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats
from sklearn.linear_model import Ridge

from pytest_claims.cache.keys import StateHasher
from pytest_claims.runs.seeding import SeedHasher, derive_seed
from pytest_claims.state.generators import create_rng
from pytest_claims.state.origins import is_library_file
from unifconv.linear import Linear


@dataclass(frozen=True)
class Uncompared:
    value: float = field(compare=False)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Tagged(np.ndarray):
    pass


def set_value(holder, value):
    holder.value = value
    return holder


def build_module(value):
    module = torch.nn.Linear(1, 1, bias=False)
    module.weight.data.fill_(value)
    return module


CARRIERS = {
    "uncompared field": Uncompared,
    "attribute beside the fields": lambda v: set_value(make_dataclass("Model", [])(), v),
    "slots": Slotted,
    "named partial": lambda v: functools.update_wrapper(functools.partial(max, v), max),
    "read-only mapping": lambda v: MappingProxyType({"a": v}),
    "dict view": lambda v: {"a": v}.values(),
    "containers": lambda v: deque([OrderedDict(a=defaultdict(list, b={v}))]),
    "namespace": lambda v: SimpleNamespace(a=v),
    "closure": lambda v: lambda: v,
    "default": lambda v: lambda a=v: a,
    "function attribute": lambda v: set_value(lambda: 0, v),
    "cached closure": lambda v: functools.cache(lambda: v),
    "class attribute": lambda v: type("Local", (), {"a": v}),
    "enum": lambda v: Enum("Kind", {"A": v}).A,
    "array attribute": lambda v: set_value(np.zeros(2).view(Tagged), v),
    "array in a long list": lambda v: [np.zeros(7).reshape(int(v) % 2 * 6 + 1, -1)] * 99,
    "sparse tensor": lambda v: (torch.eye(3) * v).to_sparse(),
    "mask": lambda v: np.ma.masked_greater([1, 6], v),
    "middle of a long array": lambda v: np.r_[np.zeros(5000), v, np.zeros(5000)],
    "sparse matrix": lambda v: sparse.eye(3) * v,
    "data frame": lambda v: pd.DataFrame({"a": [1, 2]}, index=[0, v]),
    "frozen law": lambda v: stats.norm(v),
    "estimator": lambda v: Ridge().fit([[0], [1]], [0, v]),
    "module": build_module,
    "bfloat16": lambda v: torch.full((2,), v, dtype=torch.bfloat16),
    "generator": lambda v: np.random.default_rng(int(v)),
}


def hash_value(value):
    return StateHasher().hash_call((value,))[0]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_digest_depends_on_value_in_any_carrier(carrier):
    first, again, other = (hash_value(CARRIERS[carrier](value)) for value in (2.0, 2.0, 7.0))
    assert first == again != other


def test_equal_values_of_different_types_have_different_digests():
    values = (
        1,
        1.0,
        True,
        "1",
        b"0x1",
        (1,),
        [1],
        np.float32(1),
        np.ones(1),
        torch.ones(1),
        -0.0,
        0.0,
    )
    assert len(set(map(hash_value, values))) == len(values)


def test_digest_of_an_open_file_depends_on_its_name_and_position(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("text")
    with open(tmp_path / "a", "rb") as first, open(tmp_path / "b", "rb") as second:
        digests = {hash_value(first), hash_value(second)}
        first.read(1)
        assert len({*digests, hash_value(first)}) == 3


def test_cycles_and_locks_are_hashed():
    def build_cycle(value):
        cycle = [value, threading.Lock()]
        cycle.append(cycle)
        return cycle

    assert hash_value(build_cycle(1)) == hash_value(build_cycle(1)) != hash_value(build_cycle(2))


SETTINGS = {"shift": 0.0}


def get_shift():
    return SETTINGS["shift"]


def test_digest_covers_globals_behind_helpers(monkeypatch):
    before = hash_value(lambda: get_shift())
    monkeypatch.setitem(SETTINGS, "shift", 1.0)
    assert hash_value(lambda: get_shift()) != before


def test_seed_ignores_defaults_number_types_and_directories():
    old = make_dataclass("Setup", [("m", int, 1)])
    new = make_dataclass("Setup", [("rate", float, 0.1), ("m", int, 1)])
    hash_name = SeedHasher().hash
    assert hash_name(old(m=5)) == hash_name(new(m=np.int64(5))) != hash_name(new(0.2, 5))
    assert hash_name("/home/a/data.npy") == hash_name("/home/b/data.npy")


def test_seeds_equal_those_of_published_results():
    assert SeedHasher().hash((Linear(m=16).run,)) == "33a0043ae356148c65391d44624428ac"
    assert (
        SeedHasher().hash((Linear().fresh, 2, np.arange(3.0))) == "340935fb42270f7c83cd10ae60cc0a5f"
    )


def test_long_list_of_pairs_has_the_seed_of_its_items(monkeypatch):
    pairs = [(index, index / 7) for index in range(100)]
    expected = SeedHasher().hash((pairs, pairs))
    monkeypatch.setattr("pytest_claims.runs.seeding.format_rows", lambda rows: None)
    assert SeedHasher().hash((pairs, pairs)) == expected


def test_rng_equals_the_default_generator_of_its_seed():
    seed = derive_seed("stream", 0)
    assert create_rng(seed).random() == np.random.default_rng(seed).random()
    assert create_rng(seed).spawn(1)[0].random() == np.random.default_rng(seed).spawn(1)[0].random()


def test_seed_of_lambda_is_same_in_every_python_version():
    function = lambda rng: [rng.normal(1, scale=2.5)[1:3] for _ in (4, 300)] + [all(x for x in rng)]  # noqa: E731
    assert SeedHasher().hash((function, Enum("Kind", "A").A)) == "7198c5ef7a0542becb2c8d7051b15dcf"


def test_package_in_target_directory_is_library_and_its_neighbour_is_local(tmp_path):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    record = "vendored/core.py,sha256=abc,3\nsingle.py,sha256=abc,3\n"
    (tmp_path / "vendored-1.0.dist-info" / "RECORD").write_text(record)
    assert is_library_file(str(tmp_path / "vendored" / "core.py"))
    assert is_library_file(str(tmp_path / "single.py"))
    assert not is_library_file(str(tmp_path / "mine" / "core.py"))
    assert not is_library_file(str(tmp_path / "train.py"))
    assert not is_library_file(str(tmp_path / "vendored" / "mine.py"))
