"""Builds the record of a finished claim for the reports."""

import inspect
import re
import sys
from types import ModuleType

import numpy as np

from pytest_claims.plugin.claim_item import ClaimItem
from pytest_claims.setups import fields as setups
from pytest_claims.setups.tracking import summarize_value
from pytest_claims.verification.records import to_json_value
from pytest_claims.verification.schema import Heading, ResultRecord, Verdict

FIXED_SEED_ASSUMPTION = "a fixed seed"


def get_heading(module: ModuleType | None) -> Heading | None:
    """The first paragraph of a module's docstring is a title, and the rest is an introduction."""
    docstring = inspect.getdoc(module) if module else None
    title, _, text = (docstring or "").partition("\n\n")
    text = re.sub(r"(?<!\n)\n(?!\n)", " ", text)
    heading = Heading(title=" ".join(title.split()).rstrip("."), text=text)
    return heading if title else None


def build_result(
    claim_item: ClaimItem, verdict: Verdict, reason: str | None, seconds: float
) -> ResultRecord:
    claim, experiment, verify = claim_item.claim, claim_item.experiment, claim_item.verify
    module, runs, checks = getattr(claim_item.item, "module", None), claim_item.runs, verify.checks
    settings, usage = claim_item.get_effective_settings(), claim_item.get_usage()
    declared = {name: summarize_value(value) for name, value in claim_item.settings.items()}
    defaults = setups.get_defaults(experiment.setup) if experiment.setup else {}
    declared_classes = setups.list_classes(experiment.setup) if experiment.setup else []
    variant_names = {
        child.__name__ for cls in declared_classes for child in setups.list_subclasses(cls)
    }
    run_counts = runs.counts if runs else {"used": 0, "cached": 0}
    assumptions = [assumption for check in checks for assumption in check["assumptions"]]
    if runs and runs.registry.has_fixed_seed:
        assumptions.append(FIXED_SEED_ASSUMPTION)
    if claim.allow_modified:
        assumptions.append(f"harmless changes to {' and '.join(claim.allow_modified)}")
    # A claim that stopped early has not shown which overrides it would have used.
    unused_overrides = claim_item.list_unused_overrides() if checks else []
    package = sys.modules.get(module.__package__) if module else None
    labels = getattr(package, "FIELD_LABELS", {})
    field_names = {*settings, *(name for fields in usage.values() for name in fields)}
    result = {
        "id": claim_item.id,
        "statement": claim.statement,
        "origin": claim.origin,
        "headline": claim.is_headline,
        "suite": get_heading(package),
        "file": claim_item.item.nodeid.partition("::")[0],
        "note": claim.note,
        "labels": {name: labels[name] for name in labels if name in field_names},
        "section": get_heading(module) or Heading(title=claim.id.partition(".")[0], text=""),
        "scale": experiment.scale,
        "reduced": any(
            np.max(settings[name]) < size for name, size in experiment.paper_sizes.items()
        ),
        "control": claim_item.options.run_controls,
        "control_reason": claim.control.reason if claim.control else None,
        "verdict": verdict,
        "reason": reason,
        "cached": run_counts["cached"] > 0,
        "runs": run_counts,
        "looks": verify.look,
        "error_rate": verify.error_rate,
        "assumptions": list(dict.fromkeys(assumptions)),
        "allow_modified": claim.allow_modified,
        "seconds": round(seconds, 3),
        "setup": settings,
        "defaults": [n for n, v in settings.items() if v == summarize_value(defaults.get(n))],
        "changed": [name for name in settings if settings[name] != declared[name]],
        "variants": [name for name in usage if name in variant_names],
        "computed": usage,
        "overridden": {n: v for n, v in claim_item.overrides.items() if n not in unused_overrides},
        "command": claim_item.format_command(),
        "checks": checks,
        "series": verify.recorded_series,
        "figures": verify.figures,
        "tables": verify.tables,
    }
    return to_json_value(result)
