"""The mirror argument

If a learner usually generalizes, yet errs on a mirror sample that is as likely as its own, then no
uniform-convergence bound for it is small. This is checked exactly, on problems small enough to
enumerate. ε_unif-alg is the best bound that uniform convergence can give.
"""

from fractions import Fraction

import numpy as np

from pytest_claims import at_least, cacheable, claim, control, exact
from unifconv.problems.finite import FiniteProblem
from unifconv_fixtures.controls import CollapsingMirror, HighRisk, OmitsOutputs, OwnSampleOnly

cacheable(__name__)

CASE_COUNT = 200
# Masses and losses are fractions with small denominators, so whatever is positive exceeds this.
POSITIVE = at_least(1e-4)
COLLAPSING = control("a φ that sends every point to the same one", CollapsingMirror)


@claim(
    "mirror.ordering",
    "ε_gen ≤ ε_unif-alg ≤ ε_unif, each computed from its definition.",
    control=control("a class that omits the learner’s outputs", OmitsOutputs),
)
def test_ordering(any_learner, runs, verify):
    def compute_differences(case):
        problem = case.problem
        eps_unif_alg = problem.compute_eps_unif_alg()
        eps_unif = problem.compute_eps_unif(any_learner.list_hypotheses(problem))
        return {"lower": eps_unif_alg - problem.compute_eps_gen(), "upper": eps_unif - eps_unif_alg}

    examples = runs.examples(CASE_COUNT, any_learner.generate_cases, compute_differences)
    verify("least ε_unif − ε_unif-alg", examples.smallest("upper"), at_least(0))
    verify("least ε_unif-alg − ε_gen", examples.smallest("lower"), at_least(0))
    verify("largest ε_unif-alg − ε_gen", examples.largest("lower"), POSITIVE)


@claim(
    "mirror.union-bound",
    "For every S_δ of mass ≥ 1−δ, the four events (S ∈ S_δ, φ(S) ∈ S_δ, risk ≤ ε, error 1 on "
    "φ(S)) hold together with probability ≥ 1 − 3δ − Pr[error on φ(S) ≠ 1].",
    control=COLLAPSING,
)
def test_union_bound(any_learner, runs, verify):
    def compute_slack(case):
        bound = case.problem.compute_union_bound()
        return {"slack": case.problem.compute_min_joint_probability() - bound, "bound": bound}

    examples = runs.examples(CASE_COUNT, any_learner.generate_cases, compute_slack)
    verify("least probability − union bound", examples.smallest("slack"), at_least(0))
    verify("largest union bound that was tried", examples.largest("bound"), at_least(0.5))


@claim(
    "mirror.lower-bound",
    "If the risk is ≤ ε with probability 1−δ, and 1 − 3δ − Pr[error on φ(S) ≠ 1] is positive, then "
    "ε_unif-alg ≥ 1−ε. At δ = 1/4 this needs Pr[error on φ(S) ≠ 1] strictly under 1/4.",
    control=COLLAPSING,
)
def test_lower_bound(memorizer, runs, verify):
    def compute_slack(case):
        slack = case.problem.compute_eps_unif_alg() - (1 - case.epsilon)
        return {"slack": slack, "bound": case.problem.compute_union_bound()}

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slack)
    verify("least ε_unif-alg − (1−ε)", examples.smallest("slack"), at_least(0))
    verify("the premise: least union bound", examples.smallest("bound"), POSITIVE)

    # Four even points. One sample has high risk, and on one the mirror error is 0.
    losses = np.array([[1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    mirror = memorizer.reflect(np.arange(4))
    boundary_problem = FiniteProblem(
        np.ones(4, int), 1, losses, np.arange(4), mirror, Fraction(1, 4)
    )
    epsilon = boundary_problem.compute_quantile(boundary_problem.risks)
    is_on_boundary = boundary_problem.compute_union_bound() == 0
    deficit = 1 - epsilon - boundary_problem.compute_eps_unif_alg() if is_on_boundary else 0
    verify("(1−ε) − ε_unif-alg in a case where the union bound is 0", exact(deficit), POSITIVE)


@claim(
    "mirror.one-sided",
    "On the mirror sample the empirical error is above the risk, and with S_δ the low-risk "
    "samples, the one-sided supremum of L_D − L̂_S stays ≤ ε.",
    control=control("a learner with high risk", HighRisk),
)
def test_one_sided(memorizer, runs, verify):
    def compute_slacks(case):
        return {
            "slack": case.epsilon - case.problem.compute_one_sided_supremum(),
            "excess": case.problem.compute_min_witness_excess(case.epsilon),
        }

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slacks)
    verify("least ε − one-sided supremum", examples.smallest("slack"), at_least(0))
    verify("least error on φ(S) − risk", examples.smallest("excess"), POSITIVE)


@claim(
    "mirror.hypothesis-dependent",
    "A bound that may depend on h, but must hold on all of S_δ, is still ≥ 1−ε on every h_S that "
    "has risk ≤ ε, errs on all of φ(S), and has both S and φ(S) in S_δ.",
    control=control("a bound that need hold only on its own S", OwnSampleOnly),
)
def test_hypothesis_dependent(memorizer, runs, verify):
    def compute_slack(case):
        problem = case.problem
        witnesses = problem.find_joint_events(case.epsilon)
        min_bound = memorizer.compute_min_bounds(problem)[witnesses].min(initial=problem.unit)
        slack = problem.to_loss(min_bound) - (1 - case.epsilon)
        return {"slack": slack, "witnesses": witnesses.sum(axis=1).min()}

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slack)
    verify("least bound − (1−ε)", examples.smallest("slack"), at_least(0))
    verify("fewest such samples, over all S_δ", examples.smallest("witnesses"), at_least(1))
