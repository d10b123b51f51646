"""Published complexity measures and bounds. Each is a function of a trained run.

All but `disagreement` drop their constants and logarithms, so only their trends are meaningful.
γ is the set-up's margin. The products of norms omit the biases. A measure raises `UndefinedError`
for a network that its formula does not cover.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from unifconv.evaluation.binomial import compute_binomial_limits
from unifconv.evaluation.bounds import UndefinedError, multiply_norms
from unifconv.evaluation.trained import TrainedRun
from unifconv.problems.base import compute_margin_loss
from unifconv.training.network import compute_margins

Measure = TypeVar("Measure", bound=Callable[..., Any])
DELTA = 0.05
NOISE_DRAW_COUNT, NOISE_POINT_COUNT, MAX_NOISY_ERROR = 8, 512, 0.1
UNLABELLED_POINT_COUNT = 10_000


def without_constants(measure: Measure) -> Measure:
    """Mark `measure` as one whose size is not meaningful, so that only its trend is judged."""
    vars(measure)["has_constants"] = False
    return measure


def normalize_by_margin(run: TrainedRun, size: float) -> float:
    return float(size / (run.setup.margin * run.m**0.5))


def compute_squared_distance(run: TrainedRun) -> float:
    pairs = zip(run.parameters, run.initial_parameters, strict=True)
    return float(sum(np.square(final - initial).sum(dtype=float) for final, initial in pairs))


def parameter_count(run: TrainedRun) -> float:
    """√(P/m) for P trained parameters, after the VC dimension."""
    return (sum(parameter.size for parameter in run.parameters) / run.m) ** 0.5


def l1_inf(run: TrainedRun) -> float:
    """Bartlett and Mendelson 2002: Π (largest ℓ₁ norm of a unit's incoming weights) / (γ√m)"""
    norms = [np.abs(matrix).sum(axis=0, dtype=float).max() for matrix in run.matrices]
    return normalize_by_margin(run, np.prod(norms))


def frobenius(run: TrainedRun) -> float:
    """Neyshabur et al. 2015, Golowich et al. 2018: Π ‖Wₖ‖_F / (γ√m)"""
    matrices = run.get_matrices(is_homogeneous=True)
    return normalize_by_margin(run, np.prod([np.linalg.norm(w.astype(float)) for w in matrices]))


def spectral_product(run: TrainedRun) -> float:
    """Jiang et al. 2020: Π ‖Wₖ‖₂ / (γ√m)"""
    return normalize_by_margin(run, multiply_norms(run.spectral_norms))


def path(run: TrainedRun) -> float:
    """Neyshabur et al. 2015: √(Σ outputs, with all weights squared, on an input of ones) / (γ√m)"""
    return normalize_by_margin(run, run.sum_squared_paths() ** 0.5)


def distance(run: TrainedRun) -> float:
    """Nagarajan and Kolter 2017: √(Σ ‖Δₖ‖_F² / m)"""
    return (compute_squared_distance(run) / run.m) ** 0.5


def neyshabur(run: TrainedRun) -> float:
    """Neyshabur et al. 2018: B·d·√h · Πsₖ · √(Σ ‖Δₖ‖_F²/sₖ²) / (γ√m)"""
    return run.neyshabur()


def bartlett(run: TrainedRun) -> float:
    """Bartlett et al. 2017: B · Πsₖ · (Σ (‖Δₖ‖₂,₁/sₖ)^{2/3})^{3/2} / (γ√m)"""
    return run.bartlett()


def find_tolerated_noise(run: TrainedRun) -> float:
    """Return the largest σ of Gaussian weight noise that keeps the mean training error under 0.1.

    Each draw of the noise is evaluated on its own subset of the sample, and is reused at every σ.
    """
    if run.train_error >= MAX_NOISY_ERROR:
        raise UndefinedError(
            f"flatness needs a training error under {MAX_NOISY_ERROR}, not {run.train_error:.3g}"
        )
    parameters, rng = run.parameters, run.rng
    noises = [
        [rng.standard_normal(parameter.shape, np.float32) for parameter in parameters]
        for _ in range(NOISE_DRAW_COUNT)
    ]
    subsets = [rng.permutation(run.m)[:NOISE_POINT_COUNT] for _ in noises]

    def compute_error(sigma: float, noise: list[np.ndarray], subset: np.ndarray) -> float:
        noisy = [w + np.float32(sigma) * n for w, n in zip(parameters, noise, strict=True)]
        margins = compute_margins(run.outputs(run.inputs[subset], noisy), run.labels[subset])
        return compute_margin_loss(np.nan_to_num(margins))

    low, high = 1e-5, 1e2
    while high > 1.02 * low:
        sigma = (low * high) ** 0.5
        errors = [compute_error(sigma, *pair) for pair in zip(noises, subsets, strict=True)]
        low, high = (sigma, high) if np.mean(errors) < MAX_NOISY_ERROR else (low, sigma)
    return (low * high) ** 0.5


def flatness(run: TrainedRun) -> float:
    """Jiang et al. 2020: √((Σ ‖Δₖ‖_F² / 4σ² + ln(m/δ) + 10) / m), with σ the tolerated noise."""
    divergence = compute_squared_distance(run) / (4 * find_tolerated_noise(run) ** 2)
    return float(np.sqrt((divergence + np.log(run.m / DELTA) + 10) / run.m))


def compute_upper_limit(events: np.ndarray, delta: float) -> float:
    """Return the exact binomial upper limit on the rate of `events`."""
    return float(compute_binomial_limits(int(np.sum(events)), len(events), delta)[1])


def train_surrogate(run: TrainedRun) -> TrainedRun:
    """Train on the first half of the sample, from the run's own initialization."""
    if not hasattr(run.setup, "retrain"):
        raise UndefinedError("the disagreement bound trains again, which a checkpoint cannot")
    return run.setup.retrain(run.indices[: run.m // 2], run.labels[: run.m // 2], run.seed)


def disagreement(run: TrainedRun) -> float:
    """A bound on the risk: a surrogate's error on the rest of S, plus Pr[h_S ≠ the surrogate].

    The scheme is that of Bazinet, Zantedeschi and Germain 2026, here with a held-out surrogate. It
    holds with probability 1 − δ, and needs unlabelled points from outside S.
    """
    outside_indices = np.setdiff1d(np.arange(len(run.data.train_labels)), run.indices)
    if not len(outside_indices):
        raise UndefinedError("the disagreement bound needs unlabelled points from outside S")
    unlabelled_indices = run.rng.permutation(outside_indices)[:UNLABELLED_POINT_COUNT]
    unlabelled = run.data.to_floats(run.data.train_inputs[unlabelled_indices])
    surrogate = train_surrogate(run)
    # A point that was drawn into both halves is not held out.
    is_held_out = ~np.isin(run.indices, surrogate.indices)
    is_wrong = surrogate.outputs(run.inputs[is_held_out]).argmax(axis=1) != run.labels[is_held_out]
    differs = surrogate.outputs(unlabelled).argmax(axis=1) != run.outputs(unlabelled).argmax(axis=1)
    return compute_upper_limit(is_wrong, DELTA / 2) + compute_upper_limit(differs, DELTA / 2)


NORM_BASED = (distance, l1_inf, frobenius, spectral_product, path)
PUBLISHED = (parameter_count, *NORM_BASED, neyshabur, bartlett, flatness, disagreement)
for _measure in PUBLISHED:
    vars(_measure).update(target="gap", has_constants=False)
vars(disagreement).update(target="risk", has_constants=True)
