"""Learning problems so small that each ε can be computed from its definition.

Samples are numbered, and a set of samples is a bit mask. Masses and losses are integers, and
results are fractions, so no comparison depends on rounding.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import ceil

import numpy as np

# There are 2^samples sets of samples.
MAX_SAMPLE_COUNT = 22


def reduce_subsets(combine: np.ufunc, values: np.ndarray, empty: int = 0) -> np.ndarray:
    """Entry k combines the values whose bits are set in k."""
    result = np.full(1 << len(values), empty)
    for bit, value in enumerate(values):
        combine(result[: 1 << bit], value, out=result[1 << bit : 2 << bit])
    return result


@dataclass(frozen=True)
class FiniteProblem:
    """Points with integer `weights`, and hypotheses as rows of 0-1 `losses` over the points.

    Samples are the m-tuples of points in lexicographic order. `learner[s]` is the row that sample
    s yields, and `mirror[s]` is the number of its mirror sample.
    """

    weights: np.ndarray
    m: int
    losses: np.ndarray
    learner: np.ndarray
    mirror: np.ndarray
    delta: Fraction

    def __post_init__(self) -> None:
        if (samples := len(self.weights) ** self.m) > MAX_SAMPLE_COUNT:
            raise ValueError(
                f"{samples:,} samples are too many to enumerate: {MAX_SAMPLE_COUNT} at most"
            )

    @cached_property
    def samples(self) -> np.ndarray:
        return np.array(list(product(range(len(self.weights)), repeat=self.m)))

    @cached_property
    def masses(self) -> np.ndarray:
        return self.weights[self.samples].prod(axis=1)

    @property
    def unit(self) -> int:
        """The integer that stands for a loss of 1 in `risks`, `errors` and `gaps`."""
        return int(self.m * self.weights.sum())

    @cached_property
    def risks(self) -> np.ndarray:
        """L_D(h), by hypothesis."""
        return self.m * self.losses @ self.weights

    @cached_property
    def errors(self) -> np.ndarray:
        """L̂_S(h), by hypothesis and sample."""
        return self.weights.sum() * self.losses[:, self.samples].sum(axis=2)

    @cached_property
    def gaps(self) -> np.ndarray:
        """L_D(h) − L̂_S(h), by hypothesis and sample."""
        return self.risks[:, None] - self.errors

    @cached_property
    def mirror_errors(self) -> np.ndarray:
        """L̂_φ(S)(h_S), by sample."""
        return self.errors[self.learner, self.mirror]

    @cached_property
    def likely_sets(self) -> np.ndarray:
        """Every S_δ: the masks of mass ≥ 1−δ."""
        min_mass = ceil((1 - self.delta) * int(self.masses.sum()))
        return np.flatnonzero(reduce_subsets(np.add, self.masses) >= min_mass)

    def get_membership(self, masks: np.ndarray) -> np.ndarray:
        """Return whether each sample is in each set."""
        return (masks[..., None] >> np.arange(len(self.samples))) & 1 == 1

    def compute_probability(self, event: np.ndarray) -> Fraction:
        return Fraction(int(self.masses @ event), int(self.masses.sum()))

    def compute_quantile(self, values: np.ndarray) -> Fraction:
        """Return the least loss that `values` stays at or under with probability ≥ 1−δ."""
        minimum = min(
            value for value in values if self.compute_probability(values > value) <= self.delta
        )
        return self.to_loss(minimum)

    def compute_eps_gen(self) -> Fraction:
        return self.compute_quantile(np.diagonal(self.gaps[self.learner]))

    def compute_eps_unif(self, hypotheses: np.ndarray) -> Fraction:
        return self.compute_quantile(np.abs(self.gaps[hypotheses]).max(axis=0))

    def compute_eps_unif_alg(self) -> Fraction:
        """Return the minimum over S_δ of the largest |gap| of h_S on S̃, for S and S̃ in S_δ."""
        pairs = np.abs(self.gaps[self.learner])
        pairs = np.maximum(pairs, pairs.T)
        suprema = np.zeros(1 << len(pairs), int)
        for s, row in enumerate(pairs):
            with_s = reduce_subsets(np.maximum, row[:s], row[s])
            np.maximum(suprema[: 1 << s], with_s, out=suprema[1 << s : 2 << s])
        return self.to_loss(suprema[self.likely_sets].min())

    def is_witness(self, epsilon: Fraction) -> np.ndarray:
        """By sample: h_S has risk ≤ ε and errs on all of φ(S)."""
        generalizes = self.risks[self.learner] <= int(epsilon * self.unit)
        return generalizes & (self.mirror_errors == self.unit)

    def find_joint_events(self, epsilon: Fraction) -> np.ndarray:
        """By S_δ and sample: S is a witness, and both S and φ(S) are in S_δ."""
        inside = self.get_membership(self.likely_sets)
        return inside & inside[:, self.mirror] & self.is_witness(epsilon)

    def compute_min_joint_probability(self) -> Fraction:
        """Minimize the joint event's probability over S_δ, with ε the risk's 1−δ quantile."""
        events = self.find_joint_events(self.compute_quantile(self.risks[self.learner]))
        return self.compute_probability(events[np.argmin(events @ self.masses)])

    def compute_one_sided_supremum(self) -> Fraction:
        """Return the supremum of L_D − L̂_S, with S_δ the samples that give the lowest risks."""
        risks = self.risks[self.learner]
        is_kept = risks <= self.compute_quantile(risks) * self.unit
        return self.to_loss(self.gaps[np.ix_(self.learner[is_kept], is_kept)].max())

    def compute_min_witness_excess(self, epsilon: Fraction) -> Fraction:
        """Return the least error on φ(S) minus the risk among the witnesses, or 0 if none."""
        excess = self.mirror_errors - self.risks[self.learner]
        return self.to_loss(min(excess[self.is_witness(epsilon)], default=0))

    def compute_min_bounds(self) -> np.ndarray:
        """By S_δ and sample S: the least bound for h_S that holds on all of S_δ."""
        gaps = np.abs(self.gaps[self.learner])
        return np.array([reduce_subsets(np.maximum, row)[self.likely_sets] for row in gaps]).T

    def to_loss(self, units: int) -> Fraction:
        return Fraction(int(units), self.unit)

    def compute_union_bound(self) -> Fraction:
        """1 − 3δ − Pr[error on φ(S) ≠ 1]"""
        return 1 - 3 * self.delta - self.compute_probability(self.mirror_errors != self.unit)
