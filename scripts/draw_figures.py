"""Draw the manual's figures from JSON reports: python scripts/draw_figures.py REPORT..."""

import sys
from pathlib import Path

from pytest_claims.reports import drawing
from pytest_claims.reports.loading import load_report

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"
# A grey that is legible on light and on dark pages.
TEXT_COLOUR = "#7d8590"
CLAIM_IDS = {
    "margins": "linear.vacuous",
    "spheres": "spheres.test-error",
    "boundary": "spheres.boundary",
    "ranking": "ranking.published",
}
# By label: a claim, and the index of a curve in its first figure.
MNIST_CURVES = {
    "Neyshabur et al.’s bound": ("mnist.bounds-grow", 0),
    "test error": ("mnist.test-error", 0),
}
ESCAPE_CURVES = {
    "stochastic network: bound": ("bounds.stochastic", 0),
    "stochastic network: test error": ("bounds.stochastic", 1),
    "the paper’s network: disagreement bound": ("bounds.disagreement", 0),
    "the paper’s network: test error": ("mnist.test-error", 0),
    "Pick-to-Learn: compression bound": ("followup.compression", 0),
    "Pick-to-Learn: test error": ("followup.compression", 1),
}

# The first figure of each claim, from the last report that has it.
first_figures = {
    result["id"]: result["figures"][0]
    for file in sys.argv[1:]
    for result in load_report(Path(file))["results"]
    if result["figures"] and not result["control"]
}


def combine_curves(y_label, sources, **changes):
    curves = [
        first_figures[claim_id]["curves"][index] | {"label": label} | changes
        for label, (claim_id, index) in sources.items()
    ]
    return {"x": "training images m", "y": y_label, "axes": "loglog", "curves": curves}


figures = {name: first_figures[claim_id] for name, claim_id in CLAIM_IDS.items()}
figures["mnist"] = combine_curves("", MNIST_CURVES)
figures["escapes"] = combine_curves("error rate", ESCAPE_CURVES, low=None, high=None)
for curve in figures["escapes"]["curves"]:
    curve["style"] = "dashed" if curve["label"].endswith("test error") else "line"
for name, figure in figures.items():
    svg = str(drawing.render_svg(figure)).replace("currentColor", TEXT_COLOUR)
    (OUTPUT_DIRECTORY / f"{name}.svg").write_text(svg, encoding="utf-8")
