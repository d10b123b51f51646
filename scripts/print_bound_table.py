"""Print the tables of docs/bounds.md: python scripts/print_bound_tables.py [cache=DIR] [data=DIR]

It has the slow run's seed, so that it finds that run's networks in the cache.
"""

import sys
from pathlib import Path

from pytest_claims import Session, Verify, changed
from pytest_claims.reports.loading import load_report
from pytest_claims.reports.text import format_cells
from unifconv_fixtures.checks import compare_bounds
from unifconv_fixtures.experiments import QUICK_MNIST_SUBSET, SLOW_MNIST_SUBSET

SWEEPS = {
    "Batch size 1, width 1024": changed(SLOW_MNIST_SUBSET, m=SLOW_MNIST_SUBSET.m[:-1]),
    "Batch size 8, width 128 (reduced)": changed(
        QUICK_MNIST_SUBSET, batch=8, m=(128, 512, 2048), replicates=(8,)
    ),
}

seed = load_report(Path(__file__).parents[1] / "docs/slow-run.json")["seed"]
with Session(seed, **dict(argument.split("=") for argument in sys.argv[1:])) as session:
    for title, sweep in SWEEPS.items():
        compare_bounds(
            verify := Verify(allows_more_draws=False), session.sweep(sweep), assume="normal"
        )
        (table,) = verify.tables
        print(f"\n### {title}, m = {sweep.m[0]} … {sweep.m[-1]:,}\n")
        for cells in (table["columns"], ["---"] * len(table["columns"]), *format_cells(table)):
            print(f"| {' | '.join(cells)} |")
