"""Draw the manual's figures from JSON reports: python scripts/draw_figures.py REPORT..."""

import sys
from pathlib import Path

from pytest_claims.reports import drawing
from pytest_claims.reports.loading import load_report

DOCS = Path(__file__).parents[1] / "docs"
# A grey that is legible on light and on dark pages.
TEXT_COLOUR = "#7d8590"
CLAIM_IDS = {
    "margins": "linear.vacuous",
    "spheres": "spheres.test-error",
    "boundary": "spheres.boundary",
    "ranking": "ranking.published",
}
MNIST_LABELS = {"mnist.bounds-grow": "Neyshabur et al.’s bound", "mnist.test-error": "test error"}

# The first figure of each claim, from the last report that has it.
first_figures = {
    result["id"]: result["figures"][0]
    for file in sys.argv[1:]
    for result in load_report(Path(file))["results"]
    if result["figures"]
}
curves = [first_figures[claim_id]["curves"][0] for claim_id in MNIST_LABELS]
for curve, label in zip(curves, MNIST_LABELS.values(), strict=True):
    curve["label"] = curve["label"].replace("measured", label)
figures = {name: first_figures[claim_id] for name, claim_id in CLAIM_IDS.items()}
figures["mnist"] = {"x": "training digits m", "y": "", "axes": "loglog", "curves": curves}
for name, figure in figures.items():
    svg = str(drawing.render_svg(figure)).replace("currentColor", TEXT_COLOUR)
    (DOCS / f"{name}.svg").write_text(svg, encoding="utf-8")
