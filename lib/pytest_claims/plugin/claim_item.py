"""One claim at one scale: its set-up, the values that its runs read, and its verdict."""

from __future__ import annotations

import shlex
from fnmatch import fnmatchcase
from math import inf
from typing import TYPE_CHECKING, Any
from unittest import SkipTest

import pytest

from pytest_claims.defaults import ERROR_RATE
from pytest_claims.plugin.declarations import SETUP, Claim, ScaledExperiment
from pytest_claims.plugin.options import Options
from pytest_claims.runs.errors import list_run_notes
from pytest_claims.setups import fields as setups
from pytest_claims.setups.tracking import FieldUsage, merge_usage, summarize_value
from pytest_claims.verification.schema import CheckRecord, Verdict
from pytest_claims.verification.verify import Verify

if TYPE_CHECKING:
    from pytest_claims.runs.runs import Runs

SKIP_EXCEPTIONS = (pytest.skip.Exception, SkipTest)
NOT_RUN_EXCEPTIONS = (*SKIP_EXCEPTIONS, pytest.xfail.Exception)


class VerdictError(AssertionError):
    """The verdict is not the expected one. The report explains it."""


class ClaimItem:
    def __init__(self, item: pytest.Item, claim: Claim, options: Options) -> None:
        self.item, self.claim, self.options = item, claim, options
        callspec = getattr(item, "callspec", None)
        params = callspec.params.values() if callspec else ()
        experiments = [param for param in params if isinstance(param, ScaledExperiment)]
        if len(experiments) > 1:
            raise pytest.UsageError(f"{claim.id} may use one experiment, as it has one scale")
        marked_scale = next(filter(item.get_closest_marker, ("gpu", "slow")), "quick")
        self.experiment = experiments[0] if experiments else ScaledExperiment(marked_scale, None)
        case_parts = callspec.id.split("-") if callspec else []
        if experiments and self.experiment.scale in case_parts:
            case_parts.remove(self.experiment.scale)
        self.id = f"{claim.id}[{'-'.join(case_parts)}]" if case_parts else claim.id
        self.setup = self.experiment.setup
        self.overrides: dict[str, Any] = {}
        self.reset()

    def reset(self) -> None:
        """A plugin may run the test again."""
        rate, max_looks = self.options.error_rate, self.options.max_looks
        self.verify = Verify(rate, allows_more_draws=False, max_looks=max_looks)
        self.runs: Runs | None = None
        # What the test function and its fixtures read, as opposed to the runs.
        self.body_usage: FieldUsage = {}
        self.subtest_exception: BaseException | None = None

    def matches(self, pattern: str) -> bool:
        return pattern == self.id or fnmatchcase(self.claim.id, pattern)

    @property
    def settings(self) -> dict[str, Any]:
        return {} if self.setup is None else setups.get_settings(self.setup)

    @property
    def setup_classes(self) -> list[type]:
        return [] if self.setup is None else setups.list_classes(self.setup)

    def resolve_setup(self) -> None:
        """Apply the user's overrides, and then the control."""
        if self.setup is not None:
            try:
                self.overrides = {
                    name: setups.parse_value(name, text, self.settings[name])
                    for name, text in self.options.overrides.items()
                    if name in self.settings
                }
                self.setup = setups.changed(self.setup, **self.overrides)
                if self.options.run_controls and (control := self.claim.control):
                    self.setup = setups.changed(self.setup, *control.variants, **control.changes)
            except (ValueError, TypeError, MemoryError) as error:
                raise pytest.UsageError(f"the set-up of {self.claim.id}: {error}") from error
        self.item.stash[SETUP] = self.setup

    def get_usage(self) -> FieldUsage:
        """Return what the runs read and, of the other fields, what the test function read."""
        usage: FieldUsage = {}
        merge_usage(usage, self.runs.usage if self.runs else {})
        names_in_runs = {name for fields in usage.values() for name in fields}
        for class_name, fields in self.body_usage.items():
            if others := {name: v for name, v in fields.items() if name not in names_in_runs}:
                merge_usage(usage, {class_name: others})
        return usage

    def list_unused_overrides(self) -> list[str]:
        """List the overrides that made no difference to anything that was computed."""
        declared = setups.get_settings(self.experiment.setup) if self.overrides else {}
        read_values = group_by_field(self.runs.usage if self.runs else {}, self.body_usage)
        return [
            name
            for name, value in self.overrides.items()
            if value != declared[name] and summarize_value(value) not in read_values.get(name, [])
        ]

    def get_effective_settings(self) -> dict[str, Any]:
        """Return the set-up's fields. One that the claim changed has the values that ran."""
        settings, read_values = self.settings, group_by_field(self.get_usage())
        for name in self.list_unused_overrides():
            settings[name] = setups.get_settings(self.experiment.setup)[name]
        effective = {name: summarize_value(value) for name, value in settings.items()}
        for name, declared in effective.items():
            values = read_values.get(name, [declared])
            is_same_list = isinstance(declared, list) and {*map(repr, values)} == {
                *map(repr, declared)
            }
            if not is_same_list:
                effective[name] = (
                    values[0] if len(values) == 1 else sorted(values, key=get_sort_key)
                )
        return effective

    def format_command(self) -> str:
        """Return the command that repeats this claim."""
        config, options = self.item.config, self.options
        words = ["pytest", "--pyargs"] if config.option.pyargs else ["pytest"]
        if config.args_source == config.ArgsSource.ARGS:
            words += config.args
        words += ["--claim", self.id, "--claims-seed", str(options.seed)]
        if self.experiment.scale != "quick":
            words += ["-m", self.experiment.scale]
        if options.error_rate != ERROR_RATE:
            words.append(f"--claims-error-rate={options.error_rate:g}")
        if options.max_looks:
            words.append(f"--claims-max-looks={options.max_looks}")
        if options.run_controls:
            words.append("--claims-controls")
        words += [f"--claims-set={name}={options.overrides[name]}" for name in self.overrides]
        return shlex.join(words)

    def determine_verdict(self, raised: BaseException | None) -> tuple[Verdict, str | None]:
        """Return the verdict and its reason, given what the test function raised."""
        verify = self.verify
        verdict, strict_verdict = verify.get_verdict(), verify.get_verdict(include_findings=False)
        if verify.error:
            return Verdict.ERROR, verify.error
        if isinstance(raised, NOT_RUN_EXCEPTIONS):
            if strict_verdict != Verdict.CONTRADICTED:
                return Verdict.NOT_RUN, str(raised)
        elif raised and not isinstance(raised, VerdictError):
            lines = [f"{type(raised).__name__}: {raised}", *list_run_notes(raised)]
            return Verdict.ERROR, "\n".join(lines)
        if verdict == Verdict.ERROR:
            return verdict, "the claim checked nothing"
        if strict_verdict == Verdict.REPRODUCED and (names := self.list_unused_overrides()):
            return Verdict.ERROR, (
                f"--claims-set {', '.join(names)} reached no run: this claim sets that field "
                "itself, or does not use it"
            )
        if verdict == Verdict.REPRODUCED:
            return verdict, None
        candidates = (check for check in verify.checks if check["verdict"] == verdict)
        check = min(candidates, key=lambda check: bool(check["finding"]))
        if verdict == Verdict.INCONCLUSIVE:
            return verdict, explain_inconclusive(check, verify.look)
        return verdict, check["finding"] or f"{check['name']} lies outside its expected range"


CLAIM_ITEM = pytest.StashKey[ClaimItem]()


def explain_inconclusive(check: CheckRecord, look_count: int) -> str:
    is_unbounded = set(check["interval"]) == {None}
    state = "is unbounded" if is_unbounded else "overlaps a boundary of the expected range"
    looks = "1 look" if look_count == 1 else f"{look_count} looks"
    parts = [f"{check['name']} {state} after {looks}", check["advice"]]
    if needed := check["draws_needed"]:
        parts.append(f"about {needed:,} runs would decide it, in place of {check['draws']:,}")
    return "; ".join(filter(None, parts))


def group_by_field(*usages: FieldUsage) -> dict[str, list[Any]]:
    merged: FieldUsage = {}
    for usage in usages:
        for fields in usage.values():
            merge_usage(merged, {"": fields})
    return merged.get("", {})


def get_sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (inf, repr(value))
