"""Print a generated page of the manual: python scripts/generate_pages.py claims|sizes"""

import contextlib
import io
import sys
from itertools import groupby
from pathlib import Path

import pytest

from pytest_claims.plugin.claim_item import CLAIM_ITEM
from pytest_claims.plugin.results import get_heading
from pytest_claims.reports.files import escape_markdown
from pytest_claims.reports.text import format_assignments
from pytest_claims.setups.fields import get_defaults
from pytest_claims.setups.tracking import summarize_value

ROOT = Path(__file__).parents[1]
SIZE_FIELDS = {"m", "D", "width", "dimension", "outer", "replicates"}
CLAIMS_INTRODUCTION = """\
# The claims

Made by `make docs` from the suite. `pytest -v` shows the checks and their tolerances.
A claim is the paper's unless its statement ends with another origin.
"""
SIZES_INTRODUCTION = """\
# The sizes of the set-ups

Made by `make docs` from the suite. Fields that are left out have the values
in [Protocols](protocols.md). Some claims vary their set-up, as `pytest -v` shows.
"""


def collect_claim_items():
    claim_items = []

    class Collector:
        def pytest_collection_finish(self, session):
            claim_items.extend(item.stash[CLAIM_ITEM] for item in session.items)

    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["--claims-list", str(ROOT / "claims")], plugins=[Collector()])
    return claim_items


def format_table(header, rows):
    first, *lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return [first, "|---" * len(header) + "|", *lines, ""]


def generate_claims_page():
    yield CLAIMS_INTRODUCTION
    for module, section in groupby(collect_claim_items(), key=lambda claim: claim.item.module):
        heading, rows = get_heading(module), []
        yield from (f"## {heading['title']}", "", escape_markdown(heading["text"]), "")
        for claim_id, group in groupby(section, key=lambda claim: claim.id):
            claim_items = list(group)
            claim = claim_items[0].claim
            origin = "" if claim.origin == "paper" else f" ({claim.origin})"
            scales = ", ".join(claim_item.experiment.scale for claim_item in claim_items)
            cells = claim.statement + origin, claim.control.reason, scales
            rows.append((f"`{claim_id}`", *map(escape_markdown, cells)))
        yield from format_table(("id", "statement", "control", "scales"), rows)


def generate_sizes_page():
    yield SIZES_INTRODUCTION
    ids_by_setup = {"quick": {}, "slow": {}, "gpu": {}}
    for claim_item in collect_claim_items():
        if settings := claim_item.settings:
            labels = sys.modules[claim_item.item.module.__package__].FIELD_LABELS
            defaults = get_defaults(claim_item.setup)
            values = {
                name: summarize_value(value)
                for name, value in settings.items()
                if value is not None
                and (name in SIZE_FIELDS or len(settings) < 5 or value != defaults[name])
            }
            setups = ids_by_setup[claim_item.experiment.scale]
            setups.setdefault(format_assignments(values, labels), []).append(f"`{claim_item.id}`")
    for scale, setups in ids_by_setup.items():
        rows = [(", ".join(ids), escape_markdown(setup)) for setup, ids in setups.items()]
        yield from (f"## {scale}", "", *format_table(("claims", "set-up"), rows))


generate_page = {"claims": generate_claims_page, "sizes": generate_sizes_page}[sys.argv[1]]
sys.stdout.buffer.write("\n".join(generate_page()).encode())
