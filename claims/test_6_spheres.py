"""A ReLU network on two spheres

The two classes lie on two spheres, one inside the other. The mirror moves each training point to
the other sphere, and gives it that sphere's label. The network learns to tell the spheres apart,
yet misclassifies the mirror sample S′, because its boundary bulges around every training point.
A ray is the line from the centre through a point.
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
    experiment,
    exponent,
    mean,
    near,
    proportion,
    quantile,
)
from unifconv.certificate import certificate
from unifconv.evaluation import bounds
from unifconv.problems.base import Gap, compute_margin_loss
from unifconv.spheres import Spheres
from unifconv.training.network import compute_margins
from unifconv_fixtures.checks import (
    compute_local_slope,
    measure_average,
    measure_maximum,
    measure_median_exponent,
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
    verify.figure("sample size m", "error", *measured, *other_curves)


@claim(
    "spheres.mirror-law",
    "Moving each point to the other sphere and flipping its label preserves the distribution of "
    "the sample.",
    control=control("unbalanced classes", Unbalanced),
)
def test_mirror_law(small_spheres, runs, verify):
    verify_same_law(verify, runs, small_spheres)


@claim(
    "spheres.mirror-error",
    "At every m, the network fits its training sample and misclassifies nearly all of S′.",
    control=FAR_APART,
)
def test_mirror_error(spheres, sweep, verify):
    trained = sweep(spheres)
    errors = group_by_size(trained, "mirror_error")
    for m in reversed(trained.sizes):
        verify(f"error on S′ at m = {m:,}", measure_average(errors[m]), at_least(0.99), paper=1)
    train_errors = concatenate_sizes(trained, "train_error")
    verify("training error", measure_maximum(train_errors), near(0, 0), paper=0)
    verify.series(m=trained.sizes, wrong=[np.rint(m * group) for m, group in errors.items()])


@claim(
    "spheres.test-error",
    "The test error falls at every doubling of m, about like m^−0.5.",
    control=control(
        "random labels",
        ShuffledSpheres,
        m=(64, 128, 256, 512),
        dimension=100,
        replicates=6,
        fit_from=0,
    ),
    headline=True,
)
def test_test_error(spheres, sweep, verify):
    trained = sweep(spheres)
    risks = group_by_size(trained, "risk")
    fitted = exponent({m: risks[m] for m in risks if m >= spheres.fit_from}, assume="normal")
    name = f"exponent of the test error in m, from m = {max(spheres.fit_from, trained.sizes[0]):,}"
    verify(name, fitted, near(-0.5, 0.2), paper=-0.5)
    counted = {m: count_errors(trained.at(m)) for m in trained.sizes}
    for start, end in pairwise(trained.sizes):
        local = derived(partial(compute_local_slope, end / start), counted[start], counted[end])
        verify(f"exponent from m = {start:,} to {end:,}", local, at_most(0))
    draw_errors(verify, trained, SPHERES_TEST_ERROR, fitted.curve("fit"))


@claim(
    "spheres.vacuous",
    "At the largest m, the error on S′ is far above the test error, so no uniform-convergence "
    "bound is small.",
    control=FAR_APART,
)
def test_vacuous(spheres, sweep, verify):
    gaps = Gap(*np.transpose([run.gap for run in sweep(spheres).at(max(spheres.m))]))
    floor = at_least(0.9 if max(spheres.m) >= PAPER_SPHERES["m"] else 0.8)
    verify("error on S′ − test error", measure_minimum(gaps.mirror_error - gaps.risk), floor)
    # A handful of runs can certify only a small δ.
    verify(
        "lower bound on ε_unif-alg, for bounds that may fail with probability 0.04",
        certificate(gaps, delta=0.04),
        floor,
    )


@claim(
    "spheres.boundary",
    "Along a training point’s ray, the decision boundary lies beyond the other sphere. Along most "
    "other rays it lies between the two spheres.",
    control=FAR_APART,
)
def test_boundary(spheres, sweep, verify):
    trained_runs = sweep(spheres).at(max(spheres.m))
    unbroken = measure_conditional_rate([run.unbroken_training_rays for run in trained_runs])
    verify(
        "fraction of training points whose ray keeps their class across both spheres",
        unbroken,
        at_least(0.97),
    )
    crossing = measure_conditional_rate([run.crossing_fresh_rays for run in trained_runs])
    verify(
        "fraction of test points whose ray crosses the boundary between the spheres",
        crossing,
        at_least(0.5),
    )
    draw_slice(verify, spheres.run, trained_runs[0])


@claim(
    "spheres.far-apart",
    "The failure needs spheres that are close. With outer radius 2 and enough points, the test "
    "error and the error on S′ are both near 0.",
    control=control("close radii", outer=1.2),
)
def test_far_apart(far_spheres, sweep, verify):
    trained = sweep(far_spheres)
    verify(
        "error on S′",
        measure_maximum(concatenate_sizes(trained, "mirror_error")),
        at_most(0.01),
    )
    verify("test error", count_errors(trained.at(max(far_spheres.m))), at_most(0.01))


@dataclass(frozen=True)
class CapacityAblation:
    """A baseline set-up, and the width and the dimension to which it is reduced."""

    baseline: Spheres
    cut_width: int
    cut_dimension: int

    def list_ablations(self):
        """A small network may never meet the stopping rule, so it gets twice the usual epochs."""
        for field, size in (("width", self.cut_width), ("dimension", self.cut_dimension)):
            yield f"{field} {size}", changed(self.baseline, passes=250, **{field: size})


def compute_mirror_drop(baseline, ablated):
    """A point that is not fitted is right on S′ for that reason alone, and does not count."""
    return baseline.mirror_error - (ablated.mirror_error + ablated.train_error)


BASELINE_SPHERES = changed(QUICK_SPHERES, dimension=128, outer=1.2, width=384, m=1792, fresh=100)
capacity = experiment(quick=CapacityAblation(BASELINE_SPHERES, 16, 32), paper=PAPER_SPHERES)


@claim(
    "spheres.capacity",
    "The failure needs a width and a dimension that are large for m: the error on S′ drops when "
    "either is reduced.",
    control=control(
        "a width and a dimension that are hardly smaller", cut_width=320, cut_dimension=120
    ),
)
def test_capacity(capacity, runs, verify):
    baseline = runs.draws(4, capacity.baseline.gap)
    for name, setup in capacity.list_ablations():
        drop = compute_mirror_drop(baseline, runs.draws(4, setup.gap))
        # Five times the most that spheres.mirror-error lets a large network get right.
        verify(f"drop in the error on S′ at {name}", measure_average(drop), at_least(0.05))
    verify("error on S′ of the baseline", measure_minimum(baseline.mirror_error), at_least(0.99))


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
# Runs scatter by 8% at m = 256, where they are cheap, and by under 1% at m = 16,384. Their
# noise is skewed, so the ratios below are medians.
notebook_small = experiment(
    quick=Sweep(
        changed(SMALL, batch=1, rate=0.2, margin=4.0),
        (256, 1024, 4096, 16_384),
        {256: 64, 1024: 40, 4096: 20, 16_384: 14},
    )
)
BOUND_NAMES = {
    "neyshabur": "Neyshabur et al. 2018",
    "bartlett": "Bartlett et al. 2017",
    "neyshabur_2019": "Neyshabur et al. 2019",
}


@claim(
    "spheres.bounds-grow",
    "In the authors’ small set-up, the norm-based bounds of Bartlett et al. 2017 and of Neyshabur "
    "et al. 2018 and 2019 grow with m, while the test error falls. The first two match the "
    "authors’ values.",
    control=control(
        "batch size 32", batch=32, m=(256, 1024, 4096), replicates={256: 16, 1024: 2, 4096: 6}
    ),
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
    errors = get_values("test_error")
    verify("exponent of the median test error in m", measure_median_exponent(errors), at_most(0))
    for name in ("bartlett", "neyshabur"):
        for m, group in get_values(name).items():
            ratio = quantile(group / get_authors_value(NOTEBOOK_SMALL, name, m), 0.5)
            verify(
                f"median of {BOUND_NAMES[name]} ÷ the authors’ value at m = {m:,}",
                ratio,
                near(1, 0.15),
            )
        curves.append(build_authors_curve(NOTEBOOK_SMALL, name, BOUND_NAMES[name]))
    verify.figure("sample size m", "bound", *curves)
    published = build_authors_curve(NOTEBOOK_SMALL, "test_error", "test error")
    verify.figure("sample size m", "test error", exponent(errors).curve("measured"), published)


MIRROR = changed(Spheres(dimension=500, outer=1.2, width=10_000, even_batches=False), margin=8.0)
notebook_mirror = experiment(
    slow=Sweep(MIRROR, list_doublings(1024, 8192), dict.fromkeys(NOTEBOOK_MIRROR["m"], 2))
)


@claim(
    "spheres.authors-mirror",
    "In the authors’ own mirror experiment, nearly all of S′ is misclassified, and the test error "
    "matches theirs at each m.",
    control=control("outer radius 2", outer=2.0, m=(8192,)),
    origin="the authors’ notebook",
)
def test_authors_mirror(notebook_mirror, sweep, verify):
    trained = sweep(notebook_mirror)
    verify(
        "error on S′",
        measure_minimum(concatenate_sizes(trained, "mirror_error")),
        at_least(0.95),
    )
    for m, risks in group_by_size(trained, "risk").items():
        published = get_authors_value(NOTEBOOK_MIRROR, "test_error", m)
        measured = measure_average(risks)
        verify(f"test error at m = {m:,}", measured, near(published, 0.05), paper=published)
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
    verify.figure("sample size m", "error", *curves, axes="semilogx")


# The slow scale's rate, since half of it doubles the epochs.
paper_width = experiment(
    gpu=Sweep(changed(GPU_SPHERES, rate=1.0), (4096, 16_384), {4096: 1, 16_384: 1}),
    paper={"dimension": 1000, "width": 100_000},
)


@claim(
    "spheres.paper-width",
    "At the paper’s dimension, radii and width of 100,000, nearly all of S′ is misclassified and "
    "the test error matches the authors’ poster, in one run at each m.",
    control=control("outer radius 2", outer=2.0, m=(4096,)),
)
def test_paper_width(paper_width, sweep, verify):
    trained = sweep(paper_width)
    verify(
        "error on S′",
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
    "The failure comes late in training. After a few epochs the network already does better than "
    "chance, and gets most of S′ right.",
    control=control("training to the stopping rule", passes=None, rate=2.0),
    origin="the authors’ notebook",
)
def test_early_stopping(stopped_early, runs, verify):
    gaps = runs.draws(8, stopped_early.gap)
    verify(
        "mean error on S′", mean(gaps.mirror_error, assume="normal", within=(0, 1)), at_most(0.5)
    )
    verify("mean test error", mean(gaps.risk, assume="normal", within=(0, 1)), at_most(0.4))
