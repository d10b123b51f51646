import shutil
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(s, marks=pytest.mark.thorough) for s in ("sdist", "git"))]
)
def test_installed_suite(source, project, checkout, tmp_path_factory):
    built, target = (
        tmp_path_factory.mktemp("dist"),
        tmp_path_factory.mktemp("env") / "site-packages",
    )
    if source != "git":
        build = [sys.executable, "-m", "build", "--no-isolation", f"--{source}", "--outdir", built]
        # setuptools writes into the directory that it builds.
        ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
        copy = shutil.copytree(checkout, tmp_path_factory.mktemp("source") / "copy", ignore=ignored)
        subprocess.run(build, cwd=copy, check=True)
    elif not (checkout / ".git").exists():
        pytest.skip("needs a git checkout")
    package = f"git+{checkout.as_uri()}" if source == "git" else next(built.iterdir())
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", target, package], check=True)
    installed = {path.name for path in target.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"unifconv", "unifconv_claims", "unifconv_fixtures", "pytest_claims"}

    project.environment["PYTHONPATH"] = str(target)
    args = ["--claim=mnist.stopping-rule", "--claims-set=m=128", "--claims-html=page.html"]
    # pytest rewrites the assertions of an installed plugin's modules, and a worker does not.
    selection = ["--claim=spheres.mirror-law", "--claim=followup.stability"]
    assert "not cached" not in project.run("--pyargs", "unifconv_claims", *selection, jobs=2)
    assert "not cached" not in project.run(checkout / "claims", *selection, jobs=2)
    project.run("--pyargs", "unifconv_claims", *args, jobs=2)
    assert project.results["mnist.stopping-rule"]["verdict"] == "reproduced"
    # Numba compiles beside the source, which shows whose code ran.
    assert list((target / "unifconv" / "training" / "__pycache__").glob("*.nbi"))


def test_pyargs_finds_the_claims_in_the_current_installation(project):
    assert "linear.margin [quick]" in project.run("--pyargs", "unifconv_claims", "--claims-list")
