"""The published measures on one grid

pytest scripts/test_ranking_grid.py --claims-json=docs/results/ranking.json
"""

from pytest_claims import Grid, at_least, cacheable, changed, claim
from unifconv import measures
from unifconv_fixtures.checks import rank_measures
from unifconv_fixtures.experiments import QUICK_MNIST

cacheable(__name__)

AXES = {"m": (128, 256, 512), "width": (64, 256), "batch": (1, 4), "label_noise": (0.0, 0.2)}
GRID = Grid(changed(QUICK_MNIST.run, rate=0.03), AXES, replicates=8)


@claim("ranking.published", "The disagreement bound ranks the grid like the generalization gap.")
def test_ranking(sweep, verify):
    scores = rank_measures(verify, sweep(GRID), *measures.PUBLISHED, assume="normal")
    verify("Kendall's τ of the disagreement bound", scores["disagreement"].kendall_tau, at_least(0))
