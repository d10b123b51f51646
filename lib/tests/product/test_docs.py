import os
import re
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient

from pytest_claims.reports.files import render_page
from pytest_claims.reports.loading import load_report

SMALL = ["--claims-set=width=32", "--claims-set=m=128,512,2048", "--claims-set=replicates=6"]


@pytest.fixture
def code(checkout):
    def find_example(page, index=0):
        text = (checkout / "docs" / page).read_text(encoding="utf-8")
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)[index]

    return find_example


@pytest.fixture
def example(project, code):
    return lambda *location: project.write(code(*location), header="")


def get_only_result(project):
    (result,) = project.results.values()
    return result


@pytest.mark.parametrize("page", ["claims", "sizes"])
def test_generated_page_is_current(page, checkout):
    generated = subprocess.check_output(
        [sys.executable, "scripts/generate_pages.py", page], cwd=checkout
    )
    assert generated == (checkout / "docs" / f"{page}.md").read_bytes(), "run `make docs`"


def test_published_page_is_current_and_has_every_claim(checkout):
    directory = checkout / "docs" / "results"
    names = re.findall(r"REPORTS := .*,(.*)\)", (checkout / "Makefile").read_text("utf-8"))[0]
    reports = [load_report(directory / name) for name in names.split()]
    assert render_page("markdown", reports) == (directory / "README.md").read_text("utf-8")
    ids = re.findall(r"\n\| `(\S+)`", (checkout / "docs/claims.md").read_text("utf-8"))
    page = (directory / "index.html").read_text("utf-8")
    assert sorted(re.findall(r'<details id="([^"]+)"', page)) == sorted(ids), "run `make docs`"


def test_link_targets_exist(checkout):
    for page in [*checkout.glob("*.md"), *(checkout / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            file = page.parent / (target or page.name)
            assert file.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize("page", ["add-a-claim.md", "test-a-learner.md", "rebuttals.md"])
@pytest.mark.thorough
def test_recipe_and_its_control(page, example, project):
    example(page)
    project.run("--claims-html=page.html", jobs=2)
    assert {result["verdict"] for result in project.results.values()} == {"reproduced"}
    project.run("--claims-controls", jobs=2)


@pytest.mark.thorough
def test_changing_bound_does_not_train_again(example, code, project):
    example("test-a-bound.md")
    project.run(*SMALL, "--claims-html=page.html", code=1, jobs=2)
    first = get_only_result(project)
    assert (first["verdict"], len(first["figures"][0]["curves"])) == ("contradicted", 4)

    project.write(code("test-a-bound.md").replace("np.sqrt(run.m)", "run.m"), header="")
    project.run(*SMALL, code=1)
    second = get_only_result(project)
    assert second["runs"] == {"used": 18, "cached": 18}
    assert second["checks"][0]["estimate"] == pytest.approx(first["checks"][0]["estimate"] - 0.5)


@pytest.mark.thorough
def test_measure_beside_published_ones(example, project):
    example("test-a-bound.md", 1)
    output = project.run(*SMALL, jobs=2)
    (table,) = get_only_result(project)["tables"]
    rows = {row[0]: row[3:] for row in table["rows"]}
    assert (len(rows), rows["input_gradient"][0], rows["disagreement"][0]) == (11, "–", "yes")
    assert "non-vacuous" in output


@pytest.mark.skipif("MNIST_ROOT" not in os.environ, reason="set MNIST_ROOT to torchvision's root")
@pytest.mark.thorough
def test_cnn_with_adam_on_fashion_mnist(example, project):
    example("own-work.md", 0)
    project.run(f"--claims-data={os.environ['MNIST_ROOT']}", "--claims-strict", jobs=2)
    assert get_only_result(project)["setup"].items() >= {"model": "cnn", "rate": 0.001}.items()


def test_table_recipe(example, code, project, rng):
    m = np.repeat([128, 256, 512, 1024, 2048], 3)
    errors, bounds = rng.lognormal(0, 0.1, (2, 15)) / m**0.5
    table = pd.DataFrame({"m": m, "test_error": errors, "bound": 5 * bounds})
    table.to_csv(project.path / "results.csv")
    project.write(code("own-work.md", 1).replace("equal variances", ""), header="")
    assert "runs would decide it" in " ".join(project.run(code=1).split())
    example("own-work.md", 1)
    assert "measured [90% interval]" in project.run("--claims-error-rate=0.1")
    assert (get_only_result(project)["looks"], project.report["error_rate"]) == (1, 0.1)


def test_checkpoints(example, project, rng):
    example("own-work.md", 2)
    for index, m in enumerate([30, 120, 480] * 6):
        x = torch.tensor(rng.normal(size=(m + 2000, 20))).float()
        y, initial = (x[:, 0] > 0).long(), {"weight": torch.zeros(2, 20), "bias": torch.zeros(2)}
        final = initial | {"weight": torch.stack([x[:m][y[:m] == k].mean(0) for k in (0, 1)])}
        saved = {"x": x[:m], "y": y[:m], "test_x": x[m:], "test_y": y[m:]}
        torch.save(saved | {"initial": initial, "final": final}, project.path / f"{index}.pt")
    project.run()
    assert get_only_result(project)["checks"][0]["verdict"] == "reproduced"
    assert "not defined" in get_only_result(project)["tables"][0]["rows"][-1][1]


@pytest.mark.thorough
def test_notebook_shares_its_runs_with_pytest(code, project):
    cell = code("own-work.md", 3).replace("Session()", f"Session(cache={str(project.cache)!r})")
    cells = cell, cell.replace(".mean()", ".mean() * run.m")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute(cwd=project.path)
    printed = [{out.name: out.text for out in cell.outputs} for cell in notebook.cells]
    first, second = (float(output["stdout"].split()[0]) for output in printed)
    assert second == pytest.approx(first + 1)
    assert not any("not cached" in output.get("stderr", "") for output in printed)

    project.write("""
        from unifconv_fixtures.experiments import QUICK_MNIST

        @claim("t.same", "")
        def test_same(sweep, verify):
            trained = sweep(changed(QUICK_MNIST, m=(128, 256, 512)))
            fit = exponent(trained.of(lambda run: run.test_margins.mean()), assume="normal")
            verify("x", fit, at_least(-9))
    """)
    project.run()
    assert (get_only_result(project)["runs"], project.estimates["t.same"]) == (
        {"used": 64, "cached": 64},
        [first],
    )


def test_regression_learner(example, project):
    example("test-a-learner.md", 1)
    project.run(jobs=2)


def test_debugging_claim(example, project):
    example("add-a-claim.md", 1)
    debugger = project.start("--pdb", stdin=subprocess.PIPE)
    assert "(3,)" in debugger.communicate("p weights.shape\nc\n", timeout=60)[0]
    assert debugger.returncode == 1


@pytest.mark.parametrize(
    "location",
    [
        ("../README.md", 0),
        ("add-a-claim.md", 2),
        ("api.md", 0),
        ("runs.md", 0),
        pytest.param(("rebuttals.md", 1), marks=pytest.mark.thorough),
    ],
)
def test_short_recipe(location, example, project, rng):
    np.save(project.path / "data.npy", rng.normal(size=1000))
    example(*location)
    project.run(jobs=2)


@pytest.mark.thorough
def test_ranking_recipe(example, code, project):
    example("test-a-bound.md", 2)
    project.run("--claims-figures=figures", jobs=2)
    assert len(code("test-a-bound.md", 2).splitlines()) < 20
    assert (project.path / "figures" / "mine.grid-quick-1.pdf").exists()


TRAINING_SCRIPT = """
    import logging, torch
    from torch.utils.data import DataLoader, TensorDataset

    def main(config):
        torch.manual_seed(config["seed"])
        logging.basicConfig(filename="train.log", level=logging.INFO)
        x, y = torch.load("data.pt")
        sample = torch.randperm(2000)[: config["m"]]
        loader = DataLoader(TensorDataset(x[sample], y[sample]), 16, shuffle=True, num_workers=1)
        model = torch.nn.Linear(20, 2)
        optimizer = torch.optim.SGD(model.parameters(), config["lr"])
        for inputs, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        torch.save(model.state_dict(), config["output"] + "/model.pt")
        model.load_state_dict(torch.load(config["output"] + "/model.pt"))
        logging.info("finished")
        return {"test_error": (model(x[2000:]).argmax(1) != y[2000:]).float().mean()}
"""


@pytest.mark.thorough
def test_training_script_recipe(example, project):
    example("own-work.md", 4)
    project.write(TRAINING_SCRIPT, "train.py", header="")
    x = torch.randn(4000, 20, generator=torch.Generator().manual_seed(0))
    torch.save((x, (x[:, 0] > 0).long()), project.path / "data.pt")
    project.run(jobs=2)
    project.run(jobs=2)
    runs = get_only_result(project)["runs"]
    assert (
        runs["cached"] == runs["used"] == (project.path / "train.log").read_text().count("finished")
    )
