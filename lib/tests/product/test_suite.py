"""The paper's suite as users run it, at sizes that take seconds."""

import shutil

import pytest
import torch


@pytest.fixture
def suite(project, checkout):
    project.path = checkout
    return project


def format_overrides(**values):
    return [f"--claims-set={name}={value}" for name, value in values.items()]


@pytest.mark.parametrize("args", [["--claims-list"], ["--claim", "linear.margin"]])
def test_light_commands_do_not_import_torch(args, suite):
    suite.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split("|")[-1].strip() for line in suite.run(*args, "-s").splitlines()}
    assert "numpy" in imported
    assert not {"torch", "numba", "scipy.stats", "matplotlib"} & imported


@pytest.mark.thorough
def test_gpu_scale_at_tiny_size_on_cpu(suite):
    tiny = format_overrides(
        device="cpu", width=32, dimension=60, m="64,128,256", replicates=2, fresh=100
    )
    claims = "--claim=spheres.mirror-error", "--claim=mnist.stopping-rule"
    suite.run("-m", "gpu", *claims, *tiny, *format_overrides(full="false", batch=2, rate=0.2))
    assert [(r["scale"], r["reduced"]) for r in suite.report["results"]] == [("gpu", True)] * 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_gpu_scale_without_gpu(suite):
    suite.run("-m", "gpu and spheres")
    assert {(r["verdict"], r["reason"][:14]) for r in suite.report["results"]} == {
        ("not-run", "no CUDA device")
    }


def test_wrong_data_gives_no_verdict(suite, tmp_path):
    (tmp_path / "MNIST" / "raw").mkdir(parents=True)
    (tmp_path / "MNIST" / "raw" / "train-images-idx3-ubyte").write_text("shirts")
    suite.run("-m", "slow", "--claim=mnist.test-error", f"--claims-data={tmp_path}", code=1)
    result = suite.results["mnist.test-error"]
    assert (result["verdict"], "Fashion-MNIST" in result["reason"]) == ("error", True)


def test_missing_data_is_not_run(project):
    project.write("""
        from torchvision.datasets import MNIST
        MNIST.mirrors = []
        pytest_plugins = ["unifconv_fixtures.plugin"]

        @claim("t.needs-data", "")
        def test_it(mnist, sweep, verify): sweep(mnist)
    """)
    project.run("-m", "slow", "--claims-data=data")
    result = project.results["t.needs-data"]
    assert result["verdict"] == "not-run"
    assert str(project.path / "data" / "MNIST" / "raw") in result["reason"]
    assert "--claims-data" in result["reason"]


def test_unmet_stopping_rule_names_run(suite):
    suite.run("--claim=mnist.test-error", *format_overrides(max_passes=1, width=8), code=1)
    reason = suite.results["mnist.test-error"]["reason"]
    assert all(part in reason for part in ("not met in max_passes=1", "m=8192", "replicate"))


def test_setup_beyond_memory_is_refused_at_once(suite):
    assert "GiB of memory" in suite.run("-m", "mnist", *format_overrides(width=10**6), code=4)


@pytest.mark.thorough
def test_comment_retrains_nothing_and_new_field_changes_no_number(project, checkout):
    shutil.copytree(checkout / "lib" / "unifconv", project.path / "unifconv")
    project.write("""
        from unifconv.problems.mnist import Mnist

        @claim("t.trained", "")
        def test_trained(sweep, verify):
            errors = sweep(Sweep(Mnist(width=16), (64,), (2,))).each(lambda run: run.bartlett())
            verify("x", exact(errors.sum()), at_least(0))
    """)

    def run_after(edit):
        for file in (project.path / "unifconv").rglob("*.py"):
            file.write_text(edit(file.read_text(encoding="utf-8")), encoding="utf-8")
        project.run()
        return project.estimates, project.results["t.trained"]["runs"]["cached"]

    numbers, _ = run_after(lambda source: source)
    assert run_after(lambda source: f"# A comment.\n{source}") == (numbers, 2)
    field = "    full: bool = False\n"
    assert run_after(lambda source: source.replace(field, f"{field}    new: int = 1\n")) == (
        numbers,
        0,
    )
