"""Uniform convergence may be unable to explain generalization in deep learning

A learner sees a training sample S of m points, and returns a classifier h_S. Its risk is its error
on test points. Most generalization bounds show that the error on a sample is close to the risk for
a whole set of classifiers at once, which is called uniform convergence. The best bound that this
method could ever give for a learner is called ε_unif-alg. A bound near 1 is vacuous: it says
nothing.

Nagarajan and Kolter (2019) build learners whose risk is small, although ε_unif-alg is near 1. For
each sample S they construct a mirror sample S′ that is just as likely as S, and on which h_S gets
every point wrong. A uniform bound must cover that sample too. They also show that on MNIST the
bounds that are built on the norms of the weights grow with m, while the test error falls.

This page checks each of their claims by an experiment, and adds the bounds that escape the
argument.
"""

# How reports name the fields of the set-ups.
FIELD_LABELS = {
    "m": "sample size m",
    "replicates": "number of runs, by m",
    "fit_from": "smallest m in the fit",
    "D": "noise dimension D",
    "K": "signal dimension",
    "signal": "signal strength",
    "noise": "total noise variance",
    "memory": "fraction of the noise weights that the learner keeps",
    "per_log": "D ÷ ln m",
    "scale": "kernel scale",
    "fresh": "test points",
    "outer": "outer radius",
    "like_width": "width whose initialization is imitated",
    "even_batches": "classes balanced in each batch",
    "rate": "learning rate",
    "batch": "batch size",
    "passes": "epochs",
    "depth": "hidden layers",
    "full": "all of MNIST",
    "margin": "target margin",
    "label_noise": "fraction of flipped labels",
    "rare_accidents": "the learner fails only on rare samples",
    "spread": "standard deviation of the posterior",
    "kl_weight": "weight of the KL term",
    "lam": "total junk variance λ",
    "junk": "junk features",
    "uses_junk": "fits the junk features",
    "n": "sample size n",
    "d": "dimension d",
    "bias": "output bias",
    "held_out": "surrogate scored on held-out points",
    "cut_width": "reduced width",
    "cut_dimension": "reduced dimension",
    "second_batch": "second batch size",
    "shares_initialization": "one initialization for both runs",
    "redraws_noise": "posterior redraws the noise weights",
    "leaves_one_out": "leave-one-out error",
    "max_rounds": "maximum rounds of selection",
    "step_count": "training steps",
    "prior_spread": "standard deviation of the prior",
}
