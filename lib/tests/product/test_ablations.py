"""A claim fails if the effect that it names is removed from its source, or from the library's."""

import shutil

import numpy as np
import pytest
from scipy import stats

# By claim: a file, a text in it and its replacement, and a part of the name of the failing check.
ABLATIONS = {
    "linear.vacuous": ("claims/test_3_linear_fails.py", "(0.05, 0.07)", "(0.05, 0.05)", "γ = 1"),
    "pacbayes.type-a": ("unifconv/evaluation/pacbayes.py", "self.compute_divergence() + np.log", "np.log", "bound − floor"),
    "pacbayes.type-b": ("unifconv/evaluation/pacbayes.py", "return empirical + compute_slack", "return 1 + compute_slack", "keeping none"),
    "pacbayes.stochastic": ("claims/test_4_pacbayes.py", "(squared_weights + norm**2)", "norm**2", "KL divergence"),
    "followup.stability": ("claims/stability.py", "signal / m + spread * rng", "signal / m + 0 * rng", "effect of one point"),
    "followup.compression": ("claims/pick_to_learn.py", "len(selection) // 16", "len(labels) // 4", "change in the weights"),
    "mnist.recentering": ("claims/test_7_mnist.py", "run.neyshabur(norms=centred_norms)", "run.neyshabur(norms=centred_norms) / centred_norms.distance", "that exponent −"),
    "bounds.disagreement": ("unifconv/measures.py", "float(compute_binomial_limits(int(np.sum(events)), len(events), delta)[1])", "float(np.mean(events))", "toy problem"),
}  # fmt: skip
SMALL_SIZES = {"bounds.disagreement": "m=128,256,512", "followup.compression": "m=64,128,256"}


@pytest.mark.parametrize("claim_id", ABLATIONS)
@pytest.mark.thorough
def test_claim_fails_without_its_effect(claim_id, project, checkout):
    name, original, replacement, check_name = ABLATIONS[claim_id]
    shutil.copytree(checkout / "claims", project.path / "claims")
    shutil.copytree(checkout / "lib" / "unifconv", project.path / "unifconv")
    source = (project.path / name).read_text("utf-8")
    assert source.count(original) == 1
    (project.path / name).write_text(source.replace(original, replacement), "utf-8")
    sizes = [f"--claims-set={SMALL_SIZES[claim_id]}"] if claim_id in SMALL_SIZES else []
    project.run("claims", f"--claim={claim_id}", "--claims-max-looks=1", *sizes, code=1, jobs=2)
    checks = project.results[claim_id]["checks"]
    assert any(check_name in c["name"] for c in checks if c["verdict"] == "contradicted"), checks


@pytest.mark.parametrize(("k", "m"), [(1, 50), (30, 500), (1100, 60_000)])
def test_compression_bound_covers_the_risk_of_a_scheme_that_is_tight(k, m, checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout)
    from claims.pick_to_learn import compute_compression_bound

    # A threshold at the kth largest of m uniform numbers has the risk Beta(k, m − k + 1).
    bound, risk = compute_compression_bound(k, m, 0.05), stats.beta(k, m - k + 1)
    assert risk.isf(0.05) < bound < risk.isf(0.05 / m / 10)
    # The equation in its original form (Campi and Garatti 2023), as a sum.
    sizes = np.arange(k, m)
    assert 0.05 / m * stats.binom.pmf(k, sizes, bound).sum() == pytest.approx(
        stats.binom.pmf(k, m, bound)
    )
