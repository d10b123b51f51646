"""Draws are independent and as many as a measurement counts, or the claim is an error."""

import random
from random import seed as imported_seed

import numpy as np
import pytest
import torch
from numpy.random import seed as imported_numpy_seed

from pytest_claims import Measurement, Run, between, contrast, exact, mean, proportion, quantile

MODULE_RNG = np.random.default_rng(3)
SAVED_STATE = np.random.RandomState(0).get_state()
WIDE = between(-9, 9)


def flip_coin(rng):
    return rng.random() < 0.6


def draw_points(rng):
    return rng.random(20) < rng.choice([0.02, 0.98])


def reseed_and_draw(reseed, rng):
    reseed()
    for _ in range(rng.integers(1, 500)):
        np.random.random(), random.random(), torch.rand(())
    return rng.random()


@pytest.mark.parametrize(
    "reseed",
    [
        lambda: np.random.seed(0),
        lambda: imported_numpy_seed(0),
        lambda: np.random.set_state(SAVED_STATE),
        lambda: imported_seed("text"),
        lambda: torch.manual_seed(0),
        lambda: torch.cuda.manual_seed_all(0),
        lambda: torch.cuda.manual_seed(0),
        lambda: (np.random.seed(0), np.random.seed(random.getrandbits(32))),
        lambda: (torch.manual_seed(0), torch.manual_seed(random.getrandbits(32))),
        lambda: (random.seed(0), random.seed(np.random.random())),
    ],
)
def test_fixed_seed_is_refused_whatever_length_of_its_use(reseed, session):
    with pytest.raises(ValueError, match=r"fixed seed.*allow_fixed_seed"):
        session.runs.draws(4, reseed_and_draw, reseed)


def draw_with_restored_state(rng):
    state = np.random.get_state()
    np.random.seed(0)
    teacher = np.random.random()
    np.random.set_state(state)
    return teacher * np.random.random()


def draw_with_forked_rng(rng):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        teacher = torch.rand(())
    return teacher * torch.rand(())


def draw_with_derived_seed(rng):
    torch.manual_seed(int(rng.integers(2**32)))
    return torch.rand(())


REFUSED = {
    "modifies `MODULE_RNG`": lambda runs: mean(runs.draws(4, lambda rng: MODULE_RNG.random())),
    "modifies `own`": lambda runs: runs.draws(4, lambda own, rng: own.random(), random.Random()),
    "ignores its seed": lambda runs: proportion(runs.draws(9, lambda rng: True)),
    "count as one": lambda runs: mean(runs.draws(4, lambda rng: np.random.default_rng().random())),
    "since it ignores": lambda runs: [runs.draws(9, flip_coin), proportion(runs.draws(9, bool))][1],
    "has only 1 ": lambda runs: proportion([runs.once(flip_coin) for _ in range(3)]),
    "has only 9 ": lambda runs: proportion(np.ravel([runs.draws(9, flip_coin) for _ in range(2)])),
    "has only 8 ": lambda runs: quantile(runs.draws(8, draw_points).ravel(), 0.5),
    "160 values": lambda runs: proportion(runs.draws(8, draw_points).sum(), 160),
    "8 blocks": lambda runs: [runs.draws(200, flip_coin), mean(runs.draws(8, draw_points).ravel())][
        1
    ],
    "has only 3 ": lambda runs: Measurement(runs.draws(3, flip_coin).mean(), 99, lambda a: (0, 1)),
    "listed twice": lambda runs: runs.compute([Run(flip_coin)] * 2),
    "group=": lambda runs: contrast(
        [runs.draws(n, np.random.Generator.random) for n in (8, 9)], [1, -1]
    ),
}
ACCEPTED = {
    "rare event": lambda runs: proportion(runs.draws(9, lambda rng: rng.random() < 1e-9)),
    "exact": lambda runs: exact(runs.draws(4, lambda rng: 1.0).max()),
    "spawn": lambda runs: mean(runs.draws(4, lambda rng: rng.spawn(1)[0].random())),
    "global generator": lambda runs: mean(runs.draws(4, lambda rng: random.random())),
    "restored state": lambda runs: mean(runs.draws(4, draw_with_restored_state)),
    "forked generator": lambda runs: mean(runs.draws(4, draw_with_forked_rng)),
    "derived seed": lambda runs: mean(runs.draws(4, draw_with_derived_seed)),
    "groups": lambda runs: proportion([runs.once(flip_coin, group=index) for index in range(3)]),
    "stated": lambda runs: mean(runs.draws(4, draw_points).ravel(), assume="independent points"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_dependent_draws_are_refused(message, session):
    runs = session.runs
    with pytest.raises(ValueError, match=message):
        runs.verify("x", REFUSED[message](runs), WIDE)


@pytest.mark.parametrize("name", ACCEPTED)
def test_independent_draws_are_accepted(name, session):
    runs = session.runs
    runs.verify("x", ACCEPTED[name](runs), WIDE)
    assert runs.verify.get_verdict() in ("reproduced", "inconclusive")


def test_different_calls_with_one_name_are_independent(session):
    runs = session.runs
    first, second = (
        runs.draws(5, lambda rng: +rng.random()),
        runs.draws(5, lambda rng: -rng.random()),
    )
    assert not np.isin(first, -second).any()


def test_allowed_fixed_seed_is_reported_as_assumption(project):
    project.write("""
        @claim("t.fixed", "", allow_fixed_seed=True)
        def test_fixed(runs, verify):
            values = runs.draws(40, lambda rng: np.random.seed(0) or rng.random())
            verify("mean", mean(values), near(0.5, 1))
    """)
    project.run()
    assert project.results["t.fixed"]["assumptions"] == ["skewness up to 1", "a fixed seed"]


def test_examples_do_not_depend_on_local_constants(session, tmp_path, monkeypatch):
    from hypothesis.strategies import integers

    def sum_examples():
        return session.runs.examples(200, integers, lambda n: {"n": n % 10**6}).columns["n"].sum()

    expected = sum_examples()
    (tmp_path / "local_constants.py").write_text(f"VALUES = {[*range(123_456, 123_556)]}")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("local_constants")
    assert sum_examples() == expected
