"""Runs the looks of a claim, and translates its verdict into pytest's outcome."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_claims.plugin.claim_item import (
    CLAIM_ITEM,
    NOT_RUN_EXCEPTIONS,
    SKIP_EXCEPTIONS,
    ClaimItem,
    VerdictError,
)
from pytest_claims.plugin.options import Options
from pytest_claims.plugin.results import build_result
from pytest_claims.reports.text import explain_failure, format_check
from pytest_claims.runs.errors import is_unavailable
from pytest_claims.setups.tracking import track_fields
from pytest_claims.verification.schema import ResultRecord, Verdict

__tracebackhide__ = True


@contextmanager
def skip_if_unavailable() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_unavailable(error):
            pytest.skip(" ".join([str(error), *getattr(error, "__notes__", ())]))
        raise


def start_next_look(claim_item: ClaimItem) -> None:
    """Tear the function-scoped fixtures down, and set them up again.

    pytest has no public interface for this. test_fixtures.py fails if these private names change.
    """
    item: Any = claim_item.item
    item.session._setupstate.teardown_exact(item.parent)
    claim_item.verify.start_next_look()
    if claim_item.runs:
        claim_item.runs.start_look()
    item._initrequest()
    item.session._setupstate.setup(item)
    # The teardown of tmp_path expects that a report of its setup has been made.
    setup_call = pytest.CallInfo.from_call(lambda: None, "setup")
    item.ihook.pytest_runtest_makereport(item=item, call=setup_call)


class ClaimRunnerPlugin:
    def __init__(self, options: Options) -> None:
        self.options = options

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if (claim_item := item.stash.get(CLAIM_ITEM, None)) is None:
            return (yield)
        claim_item.reset()
        with track_fields(claim_item.body_usage, claim_item.setup_classes), skip_if_unavailable():
            yield
        if self.options.run_controls and not (claim_item.claim.control and claim_item.setup):
            pytest.fail("the claim has no control, or no experiment for it to change", False)
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if (claim_item := item.stash.get(CLAIM_ITEM, None)) is None:
            return (yield)
        try:
            with (
                track_fields(claim_item.body_usage, claim_item.setup_classes),
                skip_if_unavailable(),
            ):
                yield
                while not claim_item.subtest_exception and claim_item.verify.needs_another_look():
                    start_next_look(claim_item)
                    item.runtest()
        finally:
            claim_item.verify.is_finished = True
        if claim_item.subtest_exception:
            raise claim_item.subtest_exception
        self.require_expected_verdict(claim_item)
        return None

    def require_expected_verdict(self, claim_item: ClaimItem) -> None:
        verify, is_control = claim_item.verify, self.options.run_controls
        verdict, reason = claim_item.determine_verdict(None)
        expected = Verdict.CONTRADICTED if is_control else Verdict.REPRODUCED
        if verdict == Verdict.ERROR or verify.get_verdict(include_findings=False) != expected:
            raise VerdictError(reason or f"a control must be contradicted, and this is {verdict}")
        finding_verdicts = {check.verdict for check in verify.get_merged_checks() if check.finding}
        if finding_verdicts - {Verdict.CONTRADICTED} and not is_control:
            raise VerdictError("a check that is recorded as a finding was not contradicted")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        claim_item = item.stash.get(CLAIM_ITEM, None)
        raised = call.excinfo.value if call.excinfo else None
        if claim_item is None or (call.when != "call" and raised is None):
            return report
        if call.when == "call" and not claim_item.verify.is_finished:
            # This is the report of a subtest. A failure takes precedence over a skip.
            if raised and isinstance(
                claim_item.subtest_exception, (type(None), *NOT_RUN_EXCEPTIONS)
            ):
                claim_item.subtest_exception = raised
            return report
        verdict, reason = claim_item.determine_verdict(raised)
        if isinstance(raised, VerdictError) and not self.options.run_controls:
            reason = str(raised)
        result = build_result(claim_item, verdict, reason, call.duration)
        self.adjust_outcome(report, result, raised)
        if report.failed and raised:
            is_expected = isinstance(raised, (VerdictError, *NOT_RUN_EXCEPTIONS))
            has_traceback = verdict == Verdict.ERROR and not is_expected
            traceback = f"\n\n{report.longreprtext}" if has_traceback else ""
            report.longrepr = explain_failure(result) + traceback
        result["failed"] = report.failed
        vars(report)["claim_result"] = result
        # JUnit's report takes these from the item, at its teardown.
        properties = {"claim": result["id"], "claim verdict": result["verdict"]}
        properties |= {f"claim check: {c['name']}": format_check(c) for c in result["checks"]}
        others = [pair for pair in item.user_properties if pair[0] not in properties]
        item.user_properties[:] = report.user_properties = [*others, *properties.items()]
        return report

    def adjust_outcome(
        self, report: pytest.TestReport, result: ResultRecord, raised: BaseException | None
    ) -> None:
        findings = [check["finding"] for check in result["checks"] if check["finding"]]
        is_not_run = result["verdict"] == Verdict.NOT_RUN
        if self.options.run_controls and not isinstance(raised, NOT_RUN_EXCEPTIONS):
            # An xfail mark concerns the claim, and not its control.
            vars(report).pop("wasxfail", None)
            report.outcome = "failed" if raised else "passed"
            report.longrepr = report.longrepr if raised else None
        elif isinstance(raised, SKIP_EXCEPTIONS) and not is_not_run:
            report.outcome = "failed"
        elif is_not_run and self.options.is_strict:
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
        elif findings and not raised:
            report.outcome, report.wasxfail = "skipped", findings[0]
