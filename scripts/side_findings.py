"""The two experiments behind docs/findings.md that are no claims."""

import numpy as np

from pytest_claims import Session, changed, exponent
from unifconv.evaluation.bounds import Norms, bartlett
from unifconv_fixtures.experiments import QUICK_MNIST


def compute_axis_ratio(run):
    norms = Norms.from_weights(
        [matrix.T for matrix in run.weights], [matrix.T for matrix in run.initial]
    )
    return bartlett(norms, run.radius, run.setup.margin, run.m) / run.bartlett()


with Session() as session:
    for loss in ("sigmoid", "softmax"):
        short = changed(QUICK_MNIST, loss=loss, rate=0.1, passes=2, m=(1024,), replicates=(5,))
        errors = session.sweep(short).each(lambda run: run.train_error)
        print(f"{loss}: training errors {np.sort(errors).round(2)}")
    ratios = session.sweep(QUICK_MNIST).of(compute_axis_ratio)
    fit = exponent(ratios)
    print(f"the script's axis: ratios {fit.means.round(2)}, exponent {fit.estimate:.3f}")
