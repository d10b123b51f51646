import subprocess
import sys

import pytest

from pytest_claims.plugin.selection import requests_scale

SCALED = """
    sized = experiment(quick=Coin(), slow=Coin(size=100), gpu=Coin(size=999), paper={"size": 100})

    @claim("coin.size", "The size is positive.")
    def test_size(sized, verify):
        Path("ran").touch()
        verify("size", exact(sized.size), at_least(1))

    @claim("die.faces", "Six.")
    def test_faces(verify):
        verify("faces", exact(6), near(6, 0))
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("slow", True), ("slow and mnist", True), ("slow or mnist", True), ("not not slow", True),
        ("(quick or slow)and not gpu", True), ("", False), ("mnist", False), ("not gpu", False),
        ("not quick", False), ("(slow and spheres) or mnist", False), ("not other(a=1)", False),
    ],
)  # fmt: skip
def test_large_scales_must_be_asked_for(expression, expected):
    assert requests_scale(expression, "slow", {"slow", "mnist", "claim"}.__contains__) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], [("coin.size", "quick", True), ("die.faces", "quick", False)]),
        (["-m", "coin", "--strict-markers"], [("coin.size", "quick", True)]),
        (["-m", "slow or gpu"], [("coin.size", "slow", False), ("coin.size", "gpu", False)]),
        (["--claim", "d*", "--claim", "die.faces"], [("die.faces", "quick", False)]),
        (["-m", "slow", "--claims-set", "size=99"], [("coin.size", "slow", True)]),
    ],
)
def test_selection_and_reduction(args, expected, project):
    project.write(SCALED)
    project.run(*args)
    assert [(r["id"], r["scale"], r["reduced"]) for r in project.report["results"]] == expected


def test_listing_computes_nothing(project):
    project.write(SCALED)
    assert "coin.size [quick, slow, gpu]\n    The size is positive." in project.run("--claims-list")
    project.write(
        SCALED.replace("slow=Coin(size=100)", "slow=Grid(Runnable(), {'size': [1, 2]}, 5)").replace(
            "    sized =", "    class Runnable(Coin): run = Coin.draw\n    sized ="
        )
    )
    assert "slow: 10 runs in 2 configurations" in project.run("--claims-list", "-v", "-n2")
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--claim", "coin.sise"], "did you mean coin.size"),
        (["--claim", "coin.sise", "-n", "2"], "did you mean coin.size"),
        (["--claims-seed=-1"], "integer from 0 up"),
        (["--claims-jobs=0"], "integer from 1 up"),
        (["-o", "claims_seed=abc"], "not 'abc'"),
        (["-o", "claims_strict=perhaps"], "claims_strict"),
        (["--claims-cache-limit=nan"], "takes a number"),
        (["--claims-error-rate=5"], "to 0.2"),
        (["--claims-figures=test_claims.py"], "cannot write"),
        (["--claims-set=size"], "FIELD=VALUE"),
        (["--claims-set=sise=3"], "did you mean size? The fields are centre, size"),
        (["--claims-set=size=big"], "size takes a value such as 10"),
        (["--claims-html=test_claims.py/page.html"], "cannot write"),
        (["--claims-html=."], "not a regular file"),
        (["--claims-html=report.json"], "a file of its own"),
        (["--claims-cache=test_claims.py"], "not a directory"),
    ],
)
def test_usage_errors_come_before_any_work(args, message, project):
    project.write(SCALED)
    assert message in project.run(*args, code=4)
    assert not (project.path / "ran").exists()


def test_paths_and_ini_keys_from_another_directory(project, tmp_path_factory):
    home, elsewhere = tmp_path_factory.mktemp("home é"), tmp_path_factory.mktemp("else where")
    project.write(SCALED)
    project.write("[pytest]\nclaims_seed = 5\nclaims_markdown = out/résumé.md", "pytest.ini", "")
    root, project.path = project.path, elsewhere
    project.environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(home))
    project.run(root, "--claims-html=~/my page.html")
    assert project.report["seed"] == 5
    assert (root / "out" / "résumé.md").exists()
    assert (home / "my page.html").exists()


def test_existing_directory_is_not_parsed_as_test_path(project, tmp_path_factory):
    project.write(SCALED)
    project.write("[pytest]\nclaims_seed = 5", "pytest.ini", "")
    assert f"rootdir: {project.path}" in project.run(
        "--claims-data", tmp_path_factory.mktemp("data")
    )
    assert project.report["seed"] == 5


def test_plugin_reports_without_torch_and_numba(project):
    blocker = """
        import sys
        from importlib import metadata
        sys.modules.update(torch=None, numba=None)
        get_version = metadata.version
        metadata.version = lambda name: get_version(name.replace("torch", "absent"))
    """
    project.write(blocker, "conftest.py", header="")
    project.write("""
        @claim("t.plain", "")
        def test_plain(coin, runs, verify): verify("x", mean(runs.draws(40, coin.draw)), near(0, 1))
    """)
    project.run("--claims-html=page.html")
    assert project.report["environment"]["torch"] is None


def test_unrelated_project_is_unaffected(project):
    body = """
        import sys, pytest

        @pytest.mark.slow
        @pytest.mark.gpu
        @pytest.mark.claim("insurance")
        def test_theirs():
            assert not {"torch", "scipy", "numba", "numpy"} & set(sys.modules)
    """
    project.write(body, header="")
    command = [sys.executable, "-m", "pytest", "-q"]
    ran = subprocess.run(command, cwd=project.path, env=project.environment, capture_output=True)
    lines = (ran.stdout + ran.stderr).decode().splitlines()
    assert len(lines) == 2, lines
    assert lines[1].startswith("1 passed in")
