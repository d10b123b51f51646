from dataclasses import dataclass, field

import pytest
from numpy.testing import assert_array_equal

from pytest_claims import Grid, Sweep, cacheable, changed, exponent
from pytest_claims.setups.fields import parse_value
from unifconv.problems.mnist import Mnist


@cacheable
@dataclass(frozen=True)
class Noise:
    scale: float = 1.0


@cacheable
@dataclass(frozen=True)
class Average:
    m: int = 1
    points: int = 10
    noise: Noise = field(default_factory=Noise)

    def run(self, rng):
        error = abs(rng.normal(0, self.noise.scale, self.m).mean()) / self.noise.scale**2
        return {"error": error, "large": rng.random(self.points), "scale": self.noise.scale}


@dataclass(frozen=True)
class Weighted:
    hidden: tuple = ()

    def run(self, rng):
        return sum(self.hidden)


def test_axis_may_hold_lists(session):
    result = session.sweep(Grid(Weighted(), {"hidden": [[64], [64, 64]]}, 1))
    assert result.of(float) == {(64,): 64, (64, 64): 128}


def test_replicates_by_size_follow_their_size():
    sweep = Sweep(Average(), (128, 256), replicates={128: 24, 256: 16})
    assert changed(sweep, m=(64, 256, 999)).count_replicates() == {64: 24, 256: 16, 999: 16}
    assert changed(sweep, replicates=(3, 5)).count_replicates() == {128: 5, 256: 3}
    values = [parse_value("replicates", text, sweep.replicates) for text in ("6", "128:3, 256:2")]
    assert values == [(6,), {128: 3, 256: 2}]


def test_sweep_of_any_setup(session):
    errors = session.sweep(Sweep(Average(), [10, 1000, 100_000], 30)).of(lambda run: run["error"])
    low, high = exponent(errors).interval(0.001)
    assert -0.9 < low < -0.5 < high < -0.1


def test_grid_varies_nested_fields_and_shares_runs_with_sweep(session):
    grid = session.sweep(Grid(Average(), {"m": (4, 9), "scale": [1.0, 2.0]}, replicates=3))
    table = grid.to_table(error=lambda run: run["error"], used_scale=lambda run: run["scale"])
    assert list(table) == ["m", "scale", "replicate", "error", "used_scale"]
    assert_array_equal(table["scale"], table["used_scale"])
    assert table["replicate"].tolist() == [0, 1, 2] * 4
    errors = grid.of(lambda run: run["error"])
    assert list(errors) == [(4, 1.0), (4, 2.0), (9, 1.0), (9, 2.0)]
    assert_array_equal(
        errors[9, 1.0], [run["error"] for run in session.sweep(Sweep(Average(), 9, 3)).at(9)]
    )
    assert list(session.sweep(Grid(Average(), {"scale": [1.0]}, 2)).of(len)) == [1.0]


def test_failing_configuration_is_named(session):
    with pytest.raises(RuntimeError, match=r"(?s)ValueError.*scale=-1.0"):
        session.sweep(Grid(Average(), {"scale": [1.0, -1.0]}))


def test_measure_cannot_change_run_for_next(session):
    result = session.sweep(Sweep(Average(), (1, 2), (3,)))
    assert not result.each(lambda run: run["large"].fill(0) or run["large"].sum()).any()
    assert result.each(lambda run: run["large"].sum()).all()


@pytest.mark.parametrize("method", ["at", "of"])
def test_damaged_entry_is_computed_again(method, session, tmp_path):
    def sum_values(result):
        if method == "at":
            return [run["large"].sum() for run in result.at(1)]
        return result.of(lambda run: run["large"].sum())[1].tolist()

    result = session.sweep(Sweep(Average(points=20_000), (1,), (4,)))
    expected = sum_values(result)
    for file in tmp_path.rglob("*.run"):
        file.write_bytes(file.read_bytes()[:5000] + b"garbage" + file.read_bytes()[5007:])
    assert sum_values(result) == expected


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sweep(object(), (1,)), "a dataclass with a method run"),
        (lambda: Sweep(Weighted(), (1,)), "field m.*use Grid"),
        (lambda: Sweep(Average(), (1,), {1: 0}), "positive integers"),
        (lambda: Grid(Average(), {"points": [{}]}), "not hashable"),
        (lambda: Sweep(Average(), (1.5,)), "positive integers"),
        (lambda: Sweep(Average(), (1,), (1e9,)), "more than 100,000 runs"),
        (lambda: Grid(Average(), {"m": 5}), "a list of values"),
        (lambda: Grid(Average(), {"m": [5, 5]}), "distinct values"),
        (lambda: Grid(Mnist(), {"lr": [0.1]}), "did you mean rate"),
        (lambda: changed(Mnist(), batch_size=4), "did you mean batch"),
        (lambda: changed(Sweep(Average(), (1,)), dict), "dict replaces nothing"),
    ],
)
def test_invalid_argument_is_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
