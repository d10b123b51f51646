"""Claims are pytest tests: parameters, marks, fixtures and the debugger work on them."""

import subprocess
import sys

import pytest


def test_each_case_gets_verdict(project):
    project.write("""
        @pytest.mark.parametrize("shift", [0, 5])
        @claim("t.cases", "")
        def test_cases(coin, shift, verify):
            verify("x", exact(coin.centre + shift), near(0, 1))
    """)
    project.run(code=1)
    verdicts = {id: result["verdict"] for id, result in project.results.items()}
    assert verdicts == {"t.cases[0]": "reproduced", "t.cases[5]": "contradicted"}
    project.run("--claim", "t.cases[0]")
    assert list(project.results) == ["t.cases[0]"]


@pytest.mark.parametrize(
    ("mark", "value", "summary", "code"),
    [("", -1, "1 xfailed", 0), ("", 1, "1 xpassed", 0), ("(strict=True)", 1, "1 failed", 1)],
)
def test_xfail_changes_outcome_and_not_verdict(mark, value, summary, code, project):
    project.write(f"""
        @pytest.mark.xfail{mark}
        @claim("t.marked", "")
        def test_marked(verify): verify("x", exact({value}), at_least(0))
    """)
    assert summary in project.run(code=code)
    assert project.results["t.marked"]["verdict"] == ("reproduced" if value > 0 else "contradicted")


def test_checks_in_fixtures_count(project):
    project.write("""
        @pytest.fixture
        def premise(runs, verify):
            verify("premise", mean(runs.draws(40, Coin().draw)), near(0, 1e-4))

        @pytest.fixture
        def late(verify):
            yield
            verify("late", exact(-1), at_least(0))

        @claim("t.premise", "")
        def test_premise(premise, verify): verify("x", exact(1), at_least(0))

        @claim("t.late", "")
        def test_late(late, verify): verify("x", exact(1), at_least(0))
    """)
    project.run(code=1)
    assert [result["verdict"] for result in project.results.values()] == ["inconclusive", "error"]


def test_debugger_opens_in_run(project):
    project.write("""
        def broken(rng):
            secret = 6 * 7
            raise ValueError("no")

        @claim("t.broken", "")
        def test_broken(runs, verify): runs.draws(4, broken)
    """)
    project.cache.mkdir()
    command = [sys.executable, "-m", "pytest", "--claims-cache", "cache", "--pdb"]
    settings = {"cwd": project.path, "env": project.environment, "encoding": "utf-8"}
    ran = subprocess.run(command, input="p secret + 1000\nc\n", capture_output=True, **settings)
    assert (ran.returncode, "1042" in ran.stdout) == (1, True), ran.stdout + ran.stderr


def test_data_loader_with_workers_runs_inside_run(project):
    project.write("""
        def load(rng):
            from torch.utils.data import DataLoader
            return sum(int(batch.sum()) for batch in DataLoader(range(10), 2, num_workers=2))

        @claim("t.loader", "")
        def test_loader(runs, verify): verify("sum", exact(runs.once(load)), near(45, 0))
    """)
    project.run(jobs=2)


SETUPS = """
    @dataclass(frozen=True)
    class Loaded(Coin):
        pass

    @dataclass
    class Outcome:
        centre: float

    @claim("t.inside", "")
    def test_inside(coin, runs, verify):
        draw = lambda rng: Outcome(changed(coin, centre=1.0).draw(rng)).centre
        verify("mean", mean(runs.draws(40, draw)), near(1, 0.5))

    @claim("t.variant", "")
    def test_variant(coin, runs, verify):
        for centre in (2.0, 3.0):
            drawn = runs.draws(40, changed(coin, Loaded, centre=coin.centre + centre).draw)
            verify("mean", mean(drawn), at_least(0))
"""


def test_reports_show_setups_that_ran(project):
    project.write(SETUPS)
    for _ in ("computed", "cached"):
        assert "ran on: Loaded, centre=[2.0, 3.0]" in project.run("-v")
        assert project.results["t.inside"]["setup"] == {"centre": 1.0, "size": 10}


def test_override_that_reaches_no_run_is_not_green(project):
    project.write(SETUPS)
    project.run("--claims-set=centre=7", code=1)
    inside, variant = project.results.values()
    assert (inside["verdict"], inside["overridden"]) == ("error", {})
    assert "centre reached no run" in inside["reason"]
    assert (variant["verdict"], variant["setup"]["centre"]) == ("reproduced", [9.0, 10.0])


def test_deselected_named_claim_is_reported(project):
    project.write("""
        large = experiment(slow=Coin())

        @claim("t.small", "")
        def test_small(verify): verify("x", exact(1), at_least(0))

        @claim("t.large", "")
        def test_large(large, verify): verify("x", exact(1), at_least(0))
    """)
    note = "no selected scale for t.large (slow)"
    assert note in project.run("--claim=t.small", "--claim=t.large", code=4)
    assert note in project.run("--claim=t.*")
    assert note in project.run("--claim=t.*", "-n2")
