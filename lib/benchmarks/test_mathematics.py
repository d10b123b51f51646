from fractions import Fraction

import numpy as np
import pytest
from scipy.special import ndtr

from unifconv.certificate import certificate
from unifconv.evaluation.bounds import Norms
from unifconv.linear import ExactLinear
from unifconv.problems.base import Gap
from unifconv.problems.expnet import ExpNet
from unifconv.problems.finite import FiniteProblem
from unifconv.problems.mnist import Mnist

M, D, SAMPLE_COUNT = 100, 20_000, 50


def draw_exactly(rng):
    return ExactLinear(m=M, D=D).run_many(SAMPLE_COUNT, rng)


def draw_vectors(rng):
    results, sigma = [], np.sqrt(32 / D)
    for _ in range(SAMPLE_COUNT):
        y, noise = rng.choice([-1.0, 1.0], M), rng.normal(0, sigma, (M, D))
        w2 = y @ noise
        own = y * (noise @ w2)
        results.append((4 + own, 4 - own, ndtr(-4 / (sigma * np.linalg.norm(w2)))))
    return results


@pytest.mark.benchmark(group="linear")
@pytest.mark.parametrize("sampler", [draw_exactly, draw_vectors])
def test_linear(benchmark, sampler):
    benchmark.pedantic(sampler, (np.random.default_rng(0),), rounds=3, warmup_rounds=1)


@pytest.mark.benchmark(group="certificate, by draws")
@pytest.mark.parametrize("draws", [1000, 10_000])
def test_certificate(benchmark, draws):
    gaps = Gap(0, np.ones(draws), np.random.default_rng(0).binomial(2000, 0.1, draws) / 2000, 2000)
    benchmark(certificate(gaps).interval, 0.001)


@pytest.mark.benchmark(group="enumeration, by samples")
@pytest.mark.parametrize("n", [16, 20])
def test_enumeration(benchmark, n):
    table = np.ones(n, int), 1, np.eye(n, dtype=int), np.arange(n), np.arange(n) ^ 1
    benchmark(lambda: FiniteProblem(*table, Fraction(1, 4)).compute_eps_unif_alg())


@pytest.mark.benchmark(group="exponential kernel, by m")
@pytest.mark.parametrize("m", [64, 640])
def test_kernel(benchmark, m):
    benchmark(ExpNet(m=m, D=800).mirror_error, np.random.default_rng(0))


@pytest.mark.benchmark(group="norms, by width")
@pytest.mark.parametrize("width", [128, 1280])
def test_norms(benchmark, width):
    networks = [Mnist().initialize(seed, [784, *[width] * 5, 10]).weights for seed in range(2)]
    benchmark.pedantic(Norms.from_weights, networks, rounds=3)
