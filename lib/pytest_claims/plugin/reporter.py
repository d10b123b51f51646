"""Collects results in the main process, and shows them when the session ends."""

import textwrap
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_claims.plugin.declarations import get_claim
from pytest_claims.plugin.options import Options
from pytest_claims.reports import files, terminal, text
from pytest_claims.setups.fields import walk_setups
from pytest_claims.verification.schema import ResultRecord


def describe_run_counts(setup: Any) -> Iterator[str]:
    from pytest_claims.runs.sweeps import Grid, Sweep

    for part in walk_setups(setup) if setup else ():
        if isinstance(part, Sweep | Grid):
            counts = [configuration.replicate_count for configuration in part.list_configurations()]
            yield f"{sum(counts):,} runs in {len(counts):,} configurations"


class ReporterPlugin:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config, self.options, self.start_time = config, options, options.executor.start_time
        self.results_by_node: dict[str, ResultRecord] = {}
        self.collection_order: dict[str, int] = {}
        self.finished_nodes: set[str] = set()
        self.messages: list[str] = []

    @property
    def results(self) -> list[ResultRecord]:
        node_ids = sorted(self.results_by_node, key=lambda id: self.collection_order.get(id, 0))
        return [self.results_by_node[node_id] for node_id in node_ids]

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> list[str]:
        if not any(map(get_claim, items)):
            return []
        terminal.enable_ascii_fallback()
        return [f"claims seed: {self.options.seed}"]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["claims_start_time"] = self.start_time

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.collection_order = {node_id: index for index, node_id in enumerate(ids)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if not self.options.is_listing or session.testsfailed:
            return None
        from pytest_claims.plugin.claim_item import CLAIM_ITEM, ClaimItem

        items_by_id: dict[str, list[ClaimItem]] = {}
        for item in session.items:
            if claim_item := item.stash.get(CLAIM_ITEM, None):
                items_by_id.setdefault(claim_item.id, []).append(claim_item)
        writer = self.config.get_terminal_writer()
        for claim_id, claim_items in items_by_id.items():
            claim, experiments = claim_items[0].claim, [item.experiment for item in claim_items]
            scales = ", ".join(experiment.scale for experiment in experiments)
            origin = "" if claim.origin == "paper" else f" ({claim.origin})"
            writer.line(f"{claim_id} [{scales}]{origin}", bold=True)
            statement = textwrap.fill(claim.statement, 76, break_on_hyphens=False)
            writer.line(textwrap.indent(statement, "    "))
            writer.line(f"  control: {claim.control.reason if claim.control else 'none'}")
            for experiment in experiments if self.config.get_verbosity() > 0 else ():
                for description in describe_run_counts(experiment.setup):
                    writer.line(f"  {experiment.scale}: {description}")
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := vars(report).get("claim_result"):
            terminal.enable_ascii_fallback()
            self.results_by_node[report.nodeid] = result
        if report.when == "teardown":
            self.finished_nodes.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self.options.report_paths or self.options.is_listing:
            return
        has_ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        is_complete = has_ended and len(self.finished_nodes) == session.testscollected
        # After -x, an earlier green report must not stand for this run. Under xdist, -x interrupts.
        is_partial = (
            not is_complete and 0 < (self.config.option.maxfail or 0) <= session.testsfailed
        )
        if not (is_partial or (is_complete and self.results)):
            self.messages.append("no report was written: the run is incomplete or has no claims")
            return
        root = self.config.rootpath
        report = files.build_report(self.results, self.options.seed, root, self.start_time)
        report.update({"error_rate": self.options.error_rate, "partial": is_partial})
        for kind, path in self.options.report_paths.items():
            try:
                files.write_report(kind, [report], path)
                self.messages.append(f"{'partial ' * is_partial}{kind} report: {path}")
            except Exception as error:  # One report must not prevent the others.
                self.messages.append(f"could not write {path}: {error}")
                session.exitstatus = pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if results := self.results:
            title = (
                "controls, which must be contradicted" if self.options.run_controls else "claims"
            )
            terminalreporter.section(f"{title} (seed {self.options.seed})")
            is_verbose = self.config.get_verbosity() > 0
            for line, result in terminal.format_summary(results, is_verbose=is_verbose):
                markup = {terminal.COLOURS[text.get_status(result)]: True} if result else {}
                terminalreporter.line(line, **markup)
        for message in self.messages:
            terminalreporter.line(message)
