"""Each documented feature as a user calls it: pytest in a new process, small and large."""

import subprocess
import sys
import textwrap

import pytest

HEADER = """\
import numpy as np
import pytest
from pytest_claims import *
from dataclasses import dataclass
N = {size}

@dataclass(frozen=True)
class Trivial:
    m: int = 1
    width: int = 1
    def run(self, rng): return rng.random()

"""
CLAIM = '@claim("t.it", "")\ndef test_it(runs, sweep, verify):\n'
DRAWS = 'verify("x", mean(runs.draws({}, lambda rng: rng.normal())), near(0, 2))'
FIGURES = """
    for k in range(N):
        verify("x", exact(k), at_least(0))
        verify.figure("m", "y", Curve("y", [1, 10, 100], [1, k + 2, 3]))
"""
# The two sizes, the claim's body, and pytest's options.
FEATURES = {
    "draws": ((40, 100_000), DRAWS.format("N"), []),
    "bytes in an argument": (
        (10**3, 10**9),
        """
        data = np.ones(N // 8)
        verify("x", mean(runs.draws(40, lambda data, rng: data[0] * rng.normal(), data)), near(0, 2))
        """,
        [],
    ),
    "numbers in each result": (
        (10, 10**6),
        'verify("x", mean(runs.draws(40, lambda rng: rng.normal(size=N)).mean(1)), near(0, 2))',
        [],
    ),
    "examples": (
        (100, 5000),
        """
        from hypothesis.strategies import integers
        verify("x", runs.examples(N, integers, lambda k: {"a": abs(k)}).smallest("a"), at_least(0))
        """,
        [],
    ),
    "runs of a sweep": (
        (3, 500),
        """
        from unifconv.linear import ExactLinear
        risks = sweep(Sweep(ExactLinear(), (50, 100, 200), (N,))).each(lambda run: run.risk)
        verify("x", exact(risks.max()), at_most(1))
        """,
        [],
    ),
    "draws of a Learner": (
        (40, 4000),
        """
        from unifconv.certificate import certificate
        from unifconv.learner import Learner
        from unifconv.mirrors import negate
        def sampler(m, rng):
            y = rng.choice([-1.0, 1.0], m)
            return np.c_[y, rng.normal(size=(m, 50))], y
        learner = Learner(sampler, lambda x, y, rng: lambda z: z @ (y @ x), negate(slice(1, None)), m=5, fresh=200)
        verify("x", certificate(runs.draws(N, learner.gap)), at_least(0))
        """,
        [],
    ),
    "rows of a table": (
        (100, 100_000),
        """
        from unifconv_fixtures.checks import verify_bound
        m = np.resize([100, 400, 1600, 6400], N)
        error = np.random.default_rng(0).uniform(0.9, 1.1, N) / m**0.5
        verify_bound(verify, {"m": m, "b": 2 * error, "test_error": error, "test_size": 0 * m + 10_000}, "b")
        """,
        [],
    ),
    "configurations of a grid": (
        (100, 1000),
        """
        sweep(Grid(Trivial(), {"m": range(1, 11), "width": range(N // 10)}, replicates=5)).each(float)
        verify("x", exact(1), at_least(0))
        """,
        [],
    ),
    "configurations of a cacheable grid": (
        (100, 1000),
        """
        sweep(Grid(cacheable(Trivial)(), {"m": range(1, 11), "width": range(N // 10)}, replicates=5)).each(float)
        verify("x", exact(1), at_least(0))
        """,
        [],
    ),
    "rows of a ranked table": (
        (10_000, 100_000),
        """
        from unifconv_fixtures.checks import rank_measures
        m, width, batch, seed = np.indices((5, 5, 4 * N // 10_000, 100)).reshape(4, -1)
        error, c = np.random.default_rng(0).uniform(0.1, 0.2, (2, N)) / (1 + m)
        table = {"m": m + 1, "width": width, "batch": batch, "seed": seed, "c": c, "test_error": error, "train_error": 0 * m}
        scores = rank_measures(verify, table, "c", hyperparameters=["width", "batch"])
        verify("x", scores["c"].kendall_tau, at_least(0))
        """,
        [],
    ),
    "checks": ((1, 5000), 'for k in range(N): verify(f"x {k}", exact(k), at_least(0))', ["-v"]),
    "checks with a second look": (
        (1, 1000),
        """
        values = runs.draws(16, lambda rng: rng.normal(size=N))
        for k in range(N): verify(f"x {k}", mean(values[:, k]), near(0, 5))
        """,
        [],
    ),
    "figures in HTML": ((1, 50), FIGURES, ["--claims-html=page.html"]),
    "figures as PDF": ((1, 50), FIGURES, ["--claims-figures=figures"]),
}


@pytest.mark.parametrize("size", [0, 1], ids=["small", "large"])
@pytest.mark.parametrize("feature", FEATURES)
def test_feature(benchmark, feature, size, tmp_path):
    sizes, body, options = FEATURES[feature]
    body = textwrap.indent(textwrap.dedent(body), "    ")
    (tmp_path / "test_it.py").write_text(HEADER.format(size=sizes[size]) + CLAIM + body)
    command = [sys.executable, "-m", "pytest", "--claims-cache=cache", *options]
    benchmark.group, benchmark.name = "features", f"{feature}: {sizes[size]:,}"
    benchmark.pedantic(subprocess.check_output, (command,), {"cwd": tmp_path}, rounds=1)
