"""A later look sets the fixtures up again, and subtests count towards the verdict."""

import pytest


def test_later_look_gets_new_function_scoped_fixtures(project):
    """This fails if pytest changes `_initrequest` or `_setupstate`."""
    project.write("""
        EVENTS = []

        @pytest.fixture(scope="module")
        def shared():
            EVENTS.append("module")

        @pytest.fixture
        def config(shared, verify, tmp_path):
            EVENTS.append("setup")
            verify("premise", exact(1), at_least(0))
            yield {"shift": 1.0}
            EVENTS.append(f"teardown {verify.is_finished}")

        @claim("t.looks", "")
        def test_looks(config, runs, verify, tmp_path, capsys):
            config["shift"] *= 2
            assert config["shift"] == 2 and not list(tmp_path.iterdir())
            (tmp_path / "file").touch()
            verify("mean", mean(runs.draws(7, Coin(config["shift"]).draw)), near(2, 1))

        def test_events():
            assert EVENTS == ["module", *["setup", "teardown False"] * 2, "setup", "teardown True"]
            assert "__getattribute__" not in vars(Coin)
    """)
    assert "undecided after 7 runs; look 2 adds about 7 more" in project.run()
    assert [check["name"] for check in project.results["t.looks"]["checks"]] == ["premise", "mean"]
    assert project.results["t.looks"]["runs"]["used"] == 28
    project.run("--claim=t.looks", "--claims-max-looks=2", code=1)
    assert project.results["t.looks"]["looks"] == 2


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")
def test_failed_or_skipped_subtest_is_not_reproduced(project):
    project.write("""
        @pytest.mark.parametrize("action", ["pass", "fail", "skip"])
        @claim("t.subtests", "")
        def test_subtests(action, verify, subtests):
            with subtests.test():
                if action != "pass":
                    getattr(pytest, action)("reason")
            with subtests.test():
                verify("x", exact(1), at_least(0))
    """)
    project.run(code=1)
    verdicts = [result["verdict"] for result in project.results.values()]
    assert verdicts == ["reproduced", "error", "not-run"]
