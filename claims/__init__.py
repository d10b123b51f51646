"""Uniform convergence may be unable to explain generalization in deep learning

Nagarajan and Kolter (2019) argue that a learner can generalize although every bound that holds
uniformly over its likely outputs is vacuous. For each training sample S they build a mirror sample
S′, just as likely as S, which the learned model gets all wrong. They also show that the norm-based
bounds for deep networks grow with the sample size m, while the test error falls.
"""
