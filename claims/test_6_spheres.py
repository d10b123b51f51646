"""A ReLU network on two spheres

The network learns to tell the spheres apart, yet errs on each training point that is moved to the
other sphere. Its boundary bulges around every training point.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from pytest_claims import (
    Curve,
    Sweep,
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    derived,
    exact,
    experiment,
    exponent,
    mean,
    near,
    proportion,
)
from unifconv.certificate import certificate
from unifconv.evaluation import bounds
from unifconv.problems.base import Gap, compute_margin_loss
from unifconv.spheres import Spheres
from unifconv.training.network import compute_margins
from unifconv_fixtures.checks import (
    measure_maximum,
    measure_minimum,
    verify_same_law,
)
from unifconv_fixtures.controls import FAR_APART, ShuffledSpheres, Unbalanced
from unifconv_fixtures.experiments import GPU_SPHERES, PAPER_SPHERES, QUICK_SPHERES, list_doublings
from unifconv_fixtures.figures import draw_slice
from unifconv_fixtures.paper import (
    NOTEBOOK_MIRROR,
    NOTEBOOK_SMALL,
    POSTER_SPHERES,
    SPHERES_TEST_ERROR,
    build_authors_curve,
    get_authors_value,
)

cacheable(__name__)

# A rate over the points of these very networks, which says nothing of other networks.
measure_conditional_rate = partial(proportion, assume="independent points")


def count_errors(trained_runs):
    return measure_conditional_rate(
        [round(run.risk * run.fresh) for run in trained_runs], trained_runs[0].fresh
    )


def compute_local_slope(growth, before, after):
    return np.log(after / before) / np.log(growth)


def group_by_size(trained, field):
    return {m: np.array([getattr(run, field) for run in trained.at(m)]) for m in trained.sizes}


def concatenate_sizes(trained, field):
    return np.concatenate([*group_by_size(trained, field).values()])


def draw_errors(verify, trained, *other_curves):
    test_error, mirror_error = (
        [group.mean() for group in group_by_size(trained, field).values()]
        for field in ("risk", "mirror_error")
    )
    verify.series(m=trained.sizes, test_error=test_error, mirror_error=mirror_error)
    measured = (
        Curve("test error", trained.sizes, test_error),
        Curve("error on S′", trained.sizes, mirror_error),
    )
    verify.figure("m", "error", *measured, *other_curves)


@claim(
    "spheres.mirror-law",
    "Moving each point to the other sphere and flipping its label keeps the law.",
    control=control("unbalanced classes", Unbalanced),
)
def test_mirror_law(small_spheres, runs, verify):
    verify_same_law(verify, runs, small_spheres)


@claim(
    "spheres.mirror-error",
    "The error on S′ is ≥ 0.99 at every m, with training error 0.",
    control=FAR_APART,
)
def test_mirror_error(spheres, sweep, verify):
    trained = sweep(spheres)
    errors = group_by_size(trained, "mirror_error")
    for m in reversed(trained.sizes):
        points = m * len(errors[m])
        wrong = round(errors[m].mean() * points)
        name = f"error on S′ at m = {m:,}: {wrong:,} of {points:,} points"
        verify(name, exact(wrong / points, len(errors[m])), at_least(0.99))
    verify(
        "largest training error",
        measure_maximum(concatenate_sizes(trained, "train_error")),
        near(0, 0),
    )
    verify.series(m=trained.sizes, wrong=[np.rint(m * group) for m, group in errors.items()])


@claim(
    "spheres.test-error",
    "The test error falls at every doubling of m, with exponent −0.5.",
    control=control("random labels", ShuffledSpheres, m=(64, 128, 256, 512), dimension=100),
    headline=True,
)
def test_test_error(spheres, sweep, verify):
    trained = sweep(spheres)
    risks = group_by_size(trained, "risk")
    fitted = exponent({m: risks[m] for m in risks if m >= spheres.fit_from}, assume="normal")
    name = f"exponent of the test error from m = {fitted.x[0]:,.0f}"
    verify(name, fitted, near(-0.5, 0.2), paper=-0.5)
    counted = {m: count_errors(trained.at(m)) for m in trained.sizes}
    for start, end in pairwise(trained.sizes):
        local = derived(partial(compute_local_slope, end / start), counted[start], counted[end])
        verify(f"local slope from m = {start:,} to {end:,}", local, at_most(0))
    draw_errors(verify, trained, SPHERES_TEST_ERROR, fitted.curve("fit"))


@claim(
    "spheres.vacuous",
    "At the largest m, the error on S′ exceeds the test error by ≥ 0.8, and by ≥ 0.9 at the "
    "paper’s size.",
    control=FAR_APART,
)
def test_vacuous(spheres, sweep, verify):
    gaps = Gap(*np.transpose([run.gap for run in sweep(spheres).at(max(spheres.m))]))
    floor = at_least(0.9 if max(spheres.m) >= PAPER_SPHERES["m"] else 0.8)
    verify(
        "mean error on S′ − test error",
        mean(gaps.mirror_error - gaps.risk, assume="normal", within=(-1, 1)),
        floor,
    )
    # A handful of runs can certify only a small δ.
    verify("certified ε_unif-alg at δ = 0.04", certificate(gaps, delta=0.04), floor)


@claim(
    "spheres.boundary",
    "Along a training point’s ray the boundary lies beyond the other sphere; along most fresh "
    "rays it lies between the two.",
    control=FAR_APART,
)
def test_boundary(spheres, sweep, verify):
    trained_runs = sweep(spheres).at(max(spheres.m))
    unbroken = measure_conditional_rate([run.unbroken_training_rays for run in trained_runs])
    verify("fraction of training rays of one class from sphere to sphere", unbroken, at_least(0.97))
    crossing = measure_conditional_rate([run.crossing_fresh_rays for run in trained_runs])
    verify("fraction of fresh rays that cross between the spheres", crossing, at_least(0.5))
    draw_slice(verify, spheres.run, trained_runs[0])


@claim(
    "spheres.far-apart",
    "With outer radius 2 and enough points, the test error and the error on S′ are both ≤ 0.01.",
    control=control("close radii", outer=1.2),
)
def test_far_apart(far_spheres, sweep, verify):
    trained = sweep(far_spheres)
    verify(
        "largest error on S′",
        measure_maximum(concatenate_sizes(trained, "mirror_error")),
        at_most(0.01),
    )
    verify("test error", count_errors(trained.at(max(far_spheres.m))), at_most(0.01))


@dataclass(frozen=True)
class CapacityAblation:
    """An ample set-up, and the width and the dimension to which it is cut."""

    ample: Spheres
    cut_width: int
    cut_dimension: int


BASELINE_SPHERES = changed(QUICK_SPHERES, dimension=128, outer=1.2, width=384, m=1792, fresh=100)
cuts = experiment(quick=CapacityAblation(BASELINE_SPHERES, 16, 32), paper=PAPER_SPHERES)


@claim(
    "spheres.capacity",
    "The effect needs width or dimension large relative to m: the error on S′ drops when either "
    "is cut.",
    control=control("cuts that leave both ample", cut_width=320, cut_dimension=120),
)
def test_capacity(cuts, runs, verify):
    ample = runs.draws(4, cuts.ample.gap).mirror_error
    for name, size in (("width", cuts.cut_width), ("dimension", cuts.cut_dimension)):
        # A cut network may never meet the stopping rule, so it gets twice an ample one's epochs.
        cut = runs.draws(4, changed(cuts.ample, passes=250, **{name: size}).gap)
        # Points that it fails to fit would be right on S′ for that reason alone: they do not count.
        drop = exact(ample.mean() - np.mean(cut.mirror_error + cut.train_error), len(ample))
        # Five times the most that spheres.mirror-error lets an ample network get right.
        verify(f"mean drop in the error on S′ at {name} {size}", drop, at_least(0.05))
    verify("least error on S′ when ample", measure_minimum(ample), at_least(0.99))


@dataclass(frozen=True, kw_only=True)
class NotebookBounds(Spheres):
    """The notebook's bounds ignore the biases, and take B = 1 and d = 2."""

    def run(self, rng):
        sample, fresh = self.sample(rng), self.sample(rng, self.fresh)
        initial = self.initialize(rng)
        final = self.learn(sample, initial).backend.get_network()
        norms, gamma = bounds.Norms.from_weights(final.weights, initial.weights), self.sgd.margin
        first_layer_norm = norms.frobenius[0] + bounds.compute_spectral_norm(initial.weights[0])
        fresh_margins = compute_margins(final.compute_outputs(fresh.x), fresh.y)
        norm_product = np.linalg.norm(final.weights[1]) * first_layer_norm
        return {
            "test_error": compute_margin_loss(fresh_margins),
            "bartlett": bounds.bartlett(norms, 1, gamma, self.m),
            "neyshabur": 2 * bounds.neyshabur(norms, 1, self.width, gamma, self.m),
            "neyshabur_2019": norm_product / (gamma * self.m**0.5),
        }


SMALL = NotebookBounds(dimension=100, outer=1.2, width=1000, fresh=10_000, even_batches=False)
# Runs scatter by 8% at m = 256, where they are cheap, and by under 1% at m = 16,384.
notebook_small = experiment(
    quick=Sweep(
        changed(SMALL, batch=1, rate=0.2, margin=4.0), (256, 1024, 4096, 16_384), (5, 8, 18, 64)
    )
)
BOUND_NAMES = {
    "neyshabur": "Neyshabur et al. 2018",
    "bartlett": "Bartlett et al. 2017",
    "neyshabur_2019": "Neyshabur et al. 2019",
}


@claim(
    "spheres.bounds-grow",
    "In the authors’ small set-up, the bounds of Bartlett et al. 2017 and of Neyshabur et al. 2018 "
    "and 2019 grow while the test error falls. The first two lie within 15% of the authors’ "
    "values.",
    control=control("batch size 32", batch=32, m=(256, 1024, 4096), replicates=(6, 2, 16)),
    origin="the authors’ notebook",
)
def test_bounds_grow(notebook_small, sweep, verify):
    trained = sweep(notebook_small)

    def get_values(name):
        return {m: np.array([run[name] for run in trained.at(m)]) for m in trained.sizes}

    curves = []
    for name, title in BOUND_NAMES.items():
        fit = exponent(get_values(name), assume="normal")
        verify(f"exponent of {title} in m", fit, at_least(0.04))
        verify.series(m=fit.x, **{name: fit.means})
        curves.append(fit.curve(title))
    errors = exponent(get_values("test_error"), assume="normal")
    verify("exponent of the test error in m", errors, at_most(0))
    for name in ("bartlett", "neyshabur"):
        for m, group in get_values(name).items():
            ratio = mean(group / get_authors_value(NOTEBOOK_SMALL, name, m), assume="normal")
            verify(f"{BOUND_NAMES[name]} ÷ the authors’ at m = {m:,}", ratio, near(1, 0.15))
        curves.append(build_authors_curve(NOTEBOOK_SMALL, name, BOUND_NAMES[name]))
    verify.figure("m", "bound", *curves)
    published = build_authors_curve(NOTEBOOK_SMALL, "test_error", "test error")
    verify.figure("m", "test error", errors.curve("measured"), published)


MIRROR = changed(Spheres(dimension=500, outer=1.2, width=10_000, even_batches=False), margin=8.0)
notebook_mirror = experiment(slow=Sweep(MIRROR, list_doublings(1024, 8192), replicates=(2,)))


@claim(
    "spheres.authors-mirror",
    "In the authors’ mirror set-up, the error on S′ is ≥ 0.95, and the test error is within 0.05 "
    "of theirs at each m.",
    control=control("outer radius 2", outer=2.0, m=(8192,)),
    origin="the authors’ notebook",
)
def test_authors_mirror(notebook_mirror, sweep, verify):
    trained = sweep(notebook_mirror)
    verify(
        "least error on S′",
        measure_minimum(concatenate_sizes(trained, "mirror_error")),
        at_least(0.95),
    )
    for m, risks in group_by_size(trained, "risk").items():
        published = get_authors_value(NOTEBOOK_MIRROR, "test_error", m)
        measured = exact(risks.mean(), len(risks))
        verify(f"mean test error at m = {m:,}", measured, near(published, 0.05), paper=published)
    curves = []
    for field, name, label in (
        ("risk", "test_error", "test error"),
        ("mirror_error", "mirror_error", "error on S′"),
    ):
        means = [values.mean() for values in group_by_size(trained, field).values()]
        verify.series(m=trained.sizes, **{name: means})
        curves += (
            Curve(label, trained.sizes, means),
            build_authors_curve(NOTEBOOK_MIRROR, name, label),
        )
    verify.figure("m", "error", *curves, axes="semilogx")


# The slow scale's rate, since half of it doubles the epochs.
paper_width = experiment(
    gpu=Sweep(changed(GPU_SPHERES, rate=1.0), (4096, 16_384), replicates=(1,)),
    paper={"dimension": 1000, "width": 100_000},
)


@claim(
    "spheres.paper-width",
    "At the paper’s dimension, radii and width 100,000, the error on S′ is ≥ 0.99 and the test "
    "error is within 0.05 of the poster’s, in one run at each m.",
    control=control("outer radius 2", outer=2.0, m=(4096,)),
)
def test_paper_width(paper_width, sweep, verify):
    trained = sweep(paper_width)
    verify(
        "least error on S′",
        measure_minimum(concatenate_sizes(trained, "mirror_error")),
        at_least(0.99),
    )
    for m in trained.sizes:
        published = get_authors_value(POSTER_SPHERES, "test_error", m)
        measured = count_errors(trained.at(m))
        verify(f"test error at m = {m:,}", measured, near(published, 0.05), paper=published)
    draw_errors(verify, trained, SPHERES_TEST_ERROR)


stopped_early = experiment(
    quick=changed(QUICK_SPHERES, m=6144, rate=0.5, passes=4, fresh=4000), paper=PAPER_SPHERES
)


@claim(
    "spheres.early-stopping",
    "Stopped after a few epochs, the network already has test error ≤ 0.4, and its error on S′ is "
    "≤ 0.5.",
    control=control("training to the stopping rule", passes=None, rate=2.0),
    origin="the authors’ notebook",
)
def test_early_stopping(stopped_early, runs, verify):
    gaps = runs.draws(8, stopped_early.gap)
    verify(
        "mean error on S′", mean(gaps.mirror_error, assume="normal", within=(0, 1)), at_most(0.5)
    )
    verify("mean test error", mean(gaps.risk, assume="normal", within=(0, 1)), at_most(0.4))
