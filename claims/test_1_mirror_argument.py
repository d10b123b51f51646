"""The mirror argument

If a learner usually generalizes, yet errs on a mirror sample that is as likely as its own, then no
uniform-convergence bound for it is small. This is checked exactly, on random problems that are
small enough to enumerate.

A bound may fail with probability δ, so it need only hold on a set of typical samples, whose
probability is at least 1−δ. ε_gen is the best such bound on the learner's own generalization gap.
ε_unif is the best one that holds for all classifiers at once, and ε_unif-alg the best for those
that the learner returns on typical samples. ε is a limit on the risk.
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
COLLAPSING = control("a mirror that sends every point to the same one", CollapsingMirror)


@claim(
    "mirror.ordering",
    "No uniform bound is smaller than the learner’s own gap: ε_gen ≤ ε_unif-alg ≤ ε_unif, each "
    "computed from its definition.",
    control=control("a class that omits the learner’s outputs", OmitsOutputs),
)
def test_ordering(any_learner, runs, verify):
    def compute_differences(case):
        problem = case.problem
        eps_unif_alg = problem.compute_eps_unif_alg()
        eps_unif = problem.compute_eps_unif(any_learner.list_hypotheses(problem))
        return {"lower": eps_unif_alg - problem.compute_eps_gen(), "upper": eps_unif - eps_unif_alg}

    examples = runs.examples(CASE_COUNT, any_learner.generate_cases, compute_differences)
    verify("ε_unif − ε_unif-alg", examples.smallest("upper"), at_least(0), paper=0)
    verify("ε_unif-alg − ε_gen", examples.smallest("lower"), at_least(0), paper=0)
    verify("ε_unif-alg − ε_gen, which is not always 0", examples.largest("lower"), POSITIVE)


@claim(
    "mirror.union-bound",
    "Four events hold together with probability at least 1 − 3δ − q: S is typical, S′ is typical, "
    "the risk is at most ε, and all of S′ is misclassified. Here q is the probability that the "
    "last one fails.",
    control=COLLAPSING,
)
def test_union_bound(any_learner, runs, verify):
    def compute_slack(case):
        bound = case.problem.compute_union_bound()
        return {"slack": case.problem.compute_min_joint_probability() - bound, "bound": bound}

    examples = runs.examples(CASE_COUNT, any_learner.generate_cases, compute_slack)
    verify(
        "probability of all four events − its lower bound",
        examples.smallest("slack"),
        at_least(0),
        paper=0,
    )
    verify(
        "that lower bound, which is not always trivial", examples.largest("bound"), at_least(0.5)
    )


@claim(
    "mirror.lower-bound",
    "If the risk is at most ε with probability 1−δ, and all of S′ is misclassified except with a "
    "probability q under 1 − 3δ, then ε_unif-alg is at least 1−ε.",
    control=COLLAPSING,
)
def test_lower_bound(memorizer, runs, verify):
    def compute_slack(case):
        slack = case.problem.compute_eps_unif_alg() - (1 - case.epsilon)
        return {"slack": slack, "bound": case.problem.compute_union_bound()}

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slack)
    verify("ε_unif-alg − (1−ε)", examples.smallest("slack"), at_least(0), paper=0)
    verify("1 − 3δ − q, which must be positive", examples.smallest("bound"), POSITIVE)

    # Four even points. One sample has high risk, and on one the mirror error is 0.
    losses = np.array([[1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    mirror = memorizer.reflect(np.arange(4))
    boundary_problem = FiniteProblem(
        np.ones(4, int), 1, losses, np.arange(4), mirror, Fraction(1, 4)
    )
    epsilon = boundary_problem.compute_quantile(boundary_problem.risks)
    is_on_boundary = boundary_problem.compute_union_bound() == 0
    deficit = 1 - epsilon - boundary_problem.compute_eps_unif_alg() if is_on_boundary else 0
    verify("(1−ε) − ε_unif-alg in a case with δ = q = 1/4", exact(deficit), POSITIVE)


@claim(
    "mirror.one-sided",
    "The failure has one direction: the error on S′ is far above the risk. A bound that only "
    "limits how far the risk exceeds the error can stay at ε.",
    control=control("a learner with high risk", HighRisk),
)
def test_one_sided(memorizer, runs, verify):
    def compute_slacks(case):
        return {
            "slack": case.epsilon - case.problem.compute_one_sided_supremum(),
            "excess": case.problem.compute_min_witness_excess(case.epsilon),
        }

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slacks)
    verify("ε − largest value of risk minus error", examples.smallest("slack"), at_least(0))
    verify("error on S′ − risk", examples.smallest("excess"), POSITIVE)


@claim(
    "mirror.hypothesis-dependent",
    "It does not help to let the bound depend on the classifier. If it must hold on all typical "
    "samples, it is at least 1−ε for each h_S that has risk at most ε and misclassifies all of a "
    "typical S′.",
    control=control("a bound that need hold only on its own training sample", OwnSampleOnly),
)
def test_hypothesis_dependent(memorizer, runs, verify):
    def compute_slack(case):
        problem = case.problem
        witnesses = problem.find_joint_events(case.epsilon)
        min_bound = memorizer.compute_min_bounds(problem)[witnesses].min(initial=problem.unit)
        slack = problem.to_loss(min_bound) - (1 - case.epsilon)
        return {"slack": slack, "witnesses": witnesses.sum(axis=1).min()}

    examples = runs.examples(CASE_COUNT, memorizer.generate_cases, compute_slack)
    verify("bound − (1−ε)", examples.smallest("slack"), at_least(0), paper=0)
    verify(
        "number of such classifiers, for any set of typical samples",
        examples.smallest("witnesses"),
        at_least(1),
    )
