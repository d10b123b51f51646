"""Print the table of docs/bounds.md: python scripts/print_bound_table.py"""

from pytest_claims import Session, Verify, changed
from pytest_claims.reports.text import format_cells
from unifconv_fixtures.checks import compare_bounds
from unifconv_fixtures.experiments import QUICK_MNIST

with Session() as session:
    trained = session.sweep(changed(QUICK_MNIST, batch=8, m=(128, 512, 2048), replicates=8))
    compare_bounds(verify := Verify(allows_more_draws=False), trained, assume="normal")
(table,) = verify.tables
for cells in (table["columns"], ["---"] * len(table["columns"]), *format_cells(table)):
    print(f"| {' | '.join(cells)} |")
