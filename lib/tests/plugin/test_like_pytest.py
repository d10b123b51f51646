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
        assert "ran on: centre=[2.0, 3.0]; Loaded" in project.run("-v")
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


SCALES = """
    sized, large = experiment(quick=Coin(), slow=Coin(centre=-1.0)), experiment(slow=Coin())

    @claim("t.sized", "")
    def test_x(sized, verify): verify("x", exact(sized.centre), at_least(0))

    @claim("t.large", "")
    def test_y(large, verify): verify("x", exact(1), at_least(0))
"""


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], ["t.sized quick"]),
        (["test_claims.py::test_x"], ["t.sized quick"]),
        (["test_claims.py::test_x[slow]"], ["t.sized slow"]),
        (["test_claims.py::test_y"], ["t.large slow"]),
        (["-k", "test_x and slow"], ["t.sized slow"]),
        (["-k", "test_x[slow]", "-n2"], ["t.sized slow"]),
        (["-k", "t.sized"], ["t.sized quick"]),
        (["-k", "t.sized or (slow and t.large)"], ["t.sized quick", "t.large slow"]),
        (["-k", "not gpu"], ["t.sized quick"]),
    ],
)
def test_scale_is_selected_as_pytest_selects_tests(args, expected, project):
    project.write(SCALES)
    project.run(*args, code=int("t.sized slow" in expected))
    assert [f"{r['id']} {r['scale']}" for r in project.report["results"]] == expected


def test_last_failed_repeats_a_slow_failure_and_plain_pytest_stays_quick(project):
    project.write(SCALES)
    project.run("-m", "slow", code=1)
    assert "1 failed" in project.run("--lf", code=1)
    assert "1 passed" in project.run()


def test_rerun_gets_a_verdict_of_its_own(project):
    pytest.importorskip("pytest_rerunfailures")
    project.write("""
        @claim("t.flaky", "")
        def test_flaky(runs, verify):
            verify("mean", mean(runs.draws(40, Coin().draw)), near(0, 1))
            if not Path("attempted").exists():
                Path("attempted").touch()
                raise OSError("the network is down")
    """)
    assert "1 passed, 1 rerun" in project.run("--reruns=2")
    result = project.results["t.flaky"]
    assert (result["verdict"], len(result["checks"])) == ("reproduced", 1)


@pytest.mark.parametrize("args", [[], ["-n1"]])
@pytest.mark.parametrize(("mark", "expected"), [('@claim("t.fails", "")', ["t.fails"]), ("", [])])
def test_run_that_stops_at_a_failure_gives_a_partial_report(mark, expected, args, project):
    later_claims = "".join(
        f"""
        @claim("t.later{index}", "")
        def test_later{index}(verify): verify("x", exact(1), at_least(0))
        """
        for index in range(9)
    )
    project.write(later_claims)
    project.run()
    project.write(f"\n        {mark}\n        def test_fails(): assert False\n{later_claims}")
    files = "--claims-html=page.html", "--claims-markdown=page.md"
    project.run("-x", *files, *args, code=2 if args else 1)
    assert (project.report["partial"], list(project.results)) == (True, expected)
    assert all("Partial" in (project.path / f"page.{s}").read_text("utf-8") for s in ("html", "md"))
