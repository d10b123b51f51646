"""Which claims run, at which scale and on which set-up. Other tests are left alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Generator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import pytest

from pytest_claims.plugin.declarations import get_claim
from pytest_claims.plugin.options import Options
from pytest_claims.setups.fields import suggest_field

if TYPE_CHECKING:
    from pytest_claims.plugin.claim_item import ClaimItem


def requests_scale(expression: str, scale: str, matches: Callable[[str], bool]) -> bool:
    """Return whether a `-m` or `-k` expression selects a test because of its `scale`."""

    def evaluate(node: Any, is_negated: bool) -> tuple[bool, bool]:
        """Return whether `node` holds, and whether the scale's mark is a reason for that."""
        if isinstance(node, ast.Constant):
            is_scale = scale in re.split(r"[\[\]]", str(node.value))
            return matches(str(node.value)) != is_negated, is_scale and not is_negated
        if isinstance(node, ast.UnaryOp):
            return evaluate(node.operand, not is_negated)
        operands = [evaluate(operand, is_negated) for operand in node.values]
        combine = all if isinstance(node.op, ast.And) != is_negated else any
        holds = combine(operand_holds for operand_holds, _ in operands)
        return holds, holds and any(is_reason for _, is_reason in operands)

    # pytest has validated the syntax. Marks become strings, and lose their keyword arguments.
    words = re.findall(r"[()]|[^\s()]+", re.sub(r"(?<=\w)\([^()]*=[^()]*\)", "", expression))
    source = " ".join(
        word if word in ("(", ")", "and", "or", "not") else repr(word) for word in words
    )
    return bool(words) and evaluate(ast.parse(source, mode="eval").body, False)[1]


class SelectionPlugin:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config, self.options = config, options
        self.node_ids_by_claim: dict[str, str] = {}
        self.messages: list[str] = []
        # Under xdist, what a worker sends to the controller when it ends.
        self.worker_output: dict[str, Any] | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        # A test file may have any name. Workers get its code by value, and do not import it.
        vars(metafunc.module)["@has_tests"] = True
        if claim := get_claim(metafunc.definition):
            node_id = metafunc.definition.nodeid
            if (first_id := self.node_ids_by_claim.setdefault(claim.id, node_id)) != node_id:
                pytest.fail(f"{first_id} and {node_id} have the same id, {claim.id}", pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        if not (self.node_ids_by_claim or self.options.patterns or self.options.overrides):
            return (yield)
        from pytest_claims.plugin.claim_item import CLAIM_ITEM, ClaimItem
        from pytest_claims.plugin.runtest import ClaimRunnerPlugin

        self.config.pluginmanager.register(ClaimRunnerPlugin(self.options))
        self.worker_output = getattr(self.config, "workeroutput", None)
        try:
            claim_items = {}
            for item in items:
                if claim := get_claim(item):
                    claim_items[item] = item.stash[CLAIM_ITEM] = ClaimItem(
                        item, claim, self.options
                    )
                    self.add_marks(claim_items[item])
            self.validate_patterns(claim_items.values())
            yield
            self.deselect_items(items, claim_items)
            if not self.options.is_listing:
                selected = [claim_items[item] for item in items if item in claim_items]
                self.report_unselected(claim_items.values(), {claim.id for claim in selected})
                self.resolve_setups(selected)
        except pytest.UsageError as error:
            if self.worker_output is None:
                raise
            # xdist would show an exception here as a crash. The controller raises it instead.
            self.worker_output["claims_usage_error"] = str(error)
            items.clear()
        return None

    def add_marks(self, claim_item: ClaimItem) -> None:
        topic = claim_item.claim.id.partition(".")[0]
        if (line := f"{topic}: claims with this prefix") not in self.config.getini("markers"):
            self.config.addinivalue_line("markers", line)
        claim_item.item.add_marker(topic)
        claim_item.item.extra_keyword_matches.add(claim_item.id)
        claim_item.item.add_marker(claim_item.experiment.scale)

    def validate_patterns(self, claim_items: Collection[ClaimItem]) -> None:
        for pattern in self.options.patterns:
            if not any(claim_item.matches(pattern) for claim_item in claim_items):
                similar_ids = get_close_matches(pattern, self.node_ids_by_claim, cutoff=0.5)
                hint = (
                    f"did you mean {', '.join(similar_ids)}?"
                    if similar_ids
                    else "see --claims-list"
                )
                raise pytest.UsageError(f"--claim {pattern} matches no claim; {hint}")

    def deselect_items(self, items: list[pytest.Item], claim_items: dict[Any, ClaimItem]) -> None:
        patterns, option = self.options.patterns, self.config.option
        named_tests = {arg.partition("::")[2] for arg in self.config.args}
        is_last_failed = getattr(option, "lf", False)
        failed_ids = self.config.cache.get("cache/lastfailed", {}) if is_last_failed else {}
        quick_ids = {c.id for c in claim_items.values() if c.experiment.scale == "quick"}

        def is_selected(item: pytest.Item) -> bool:
            if (claim_item := claim_items.get(item)) is None:
                return not patterns
            if patterns and not any(map(claim_item.matches, patterns)):
                return False
            scale, name = claim_item.experiment.scale, item.nodeid.partition("::")[2]
            marks = {mark.name for mark in item.iter_markers()}
            keywords = " ".join([*item.keywords, claim_item.id]).lower()
            return (
                scale == "quick"
                or self.options.is_listing
                or name in named_tests
                or (name.partition("[")[0] in named_tests and claim_item.id not in quick_ids)
                or item.nodeid in failed_ids
                or requests_scale(option.markexpr, scale, marks.__contains__)
                or requests_scale(option.keyword.lower(), scale, keywords.__contains__)
            )

        self.config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
        items[:] = filter(is_selected, items)

    def report_unselected(self, claim_items: Collection[ClaimItem], selected_ids: set[str]) -> None:
        """A claim that was requested by name must not be dropped silently."""
        for pattern in self.options.patterns:
            scales_by_id: dict[str, list[str]] = {}
            for claim_item in claim_items:
                if claim_item.matches(pattern):
                    scales_by_id.setdefault(claim_item.id, []).append(claim_item.experiment.scale)
            unselected = [
                f"{claim_id} ({', '.join(scales)})"
                for claim_id, scales in scales_by_id.items()
                if claim_id not in selected_ids
            ]
            message = f"--claim {pattern}: no selected scale for {', '.join(unselected)}; use -m"
            if len(unselected) == len(scales_by_id):
                raise pytest.UsageError(message)
            if unselected:
                self.messages.append(message)
        if self.worker_output is not None:
            self.worker_output["claims_messages"] = self.messages

    def resolve_setups(self, claim_items: list[ClaimItem]) -> None:
        for claim_item in claim_items:
            claim_item.resolve_setup()
        used_names = {name for claim_item in claim_items for name in claim_item.overrides}
        for name in sorted(self.options.overrides.keys() - used_names):
            hint = suggest_field(name, [claim.setup for claim in claim_items if claim.setup])
            raise pytest.UsageError(f"--claims-set: no selected claim has a field {name}; {hint}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for message in self.messages:
            terminalreporter.line(message, yellow=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        worker_output = getattr(node, "workeroutput", {})
        self.messages = worker_output.get("claims_messages", self.messages)
        if error := worker_output.get("claims_usage_error"):
            raise pytest.UsageError(error)
