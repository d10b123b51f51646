"""`python -m pytest_claims` on stored reports, those of earlier releases included."""

import json
import subprocess
import sys
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from pytest_claims.__main__ import main
from pytest_claims.reports.loading import load_report

# Cut from the slow runs that versions 0.1.0 to 0.3.0 published.
RELEASED = [
    Path(__file__).with_name(f"report-{version}.json") for version in ("0.1.0", "0.2.0", "0.3.0")
]


def run_command(*args):
    command = [sys.executable, "-m", "pytest_claims", *args]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("file", RELEASED)
def test_released_report_is_rendered_whole(file, tmp_path):
    outputs = "--html", tmp_path / "a.html", "--markdown", tmp_path / "a.md", "--figures", tmp_path
    assert run_command("render", file, *outputs).returncode == 0
    results = json.loads(file.read_bytes())["results"]
    page, summary = ((tmp_path / name).read_text(encoding="utf-8") for name in ("a.html", "a.md"))
    assert all(result["id"] in page and result["id"] in summary for result in results)
    assert page.count('class="check"') == sum(len(result["checks"]) for result in results)
    assert len(list(tmp_path.glob("*.pdf"))) == sum(len(result["figures"]) for result in results)


def test_released_reports_are_compared():
    assert run_command("diff", RELEASED[0], RELEASED[0]).returncode == 0
    result = run_command("diff", RELEASED[1], RELEASED[0])
    assert result.returncode == 1
    assert "| bounds.norm-based (slow) | verdict | contradicted | missing |" in result.stdout


def test_one_page_has_each_scale_with_its_control(project):
    project.write("""
        sized = experiment(quick=Coin(), slow=Coin(size=99))

        @claim("t.sized", "A statement.", control=control("a shift", centre=-1.0))
        def test_sized(sized, verify): verify("x", exact(sized.centre), at_least(0))
    """)
    files = [project.path / f"{name}.json" for name in ("quick", "controls", "slow")]
    for file, args in zip(files, ([], ["--claims-controls"], ["-m", "slow"]), strict=True):
        project.run(*args, f"--claims-json={file}")
    assert run_command("render", *files, "--html", project.path / "page.html").returncode == 0
    page = (project.path / "page.html").read_text("utf-8")
    assert [page.count(part) for part in ("<details", "<h3", "A statement.")] == [1, 2, 1]
    assert page.index("measured -1, expected ≥ 0") < page.index("not run at this scale")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-100], "truncated"),
        (lambda text: '{"tests": []}', "missing required field `format`"),
        (lambda text: text.replace('"format": 1', '"format": 2'), r"value 2 - at `\$.format`"),
        (lambda text: text.replace('"checks"', '"cheques"'), "missing required field `checks`"),
        (
            lambda text: text.replace('"draws": ', '"draws": "x", "_": '),
            r"got `str` - at .*\.draws",
        ),
    ],
)
def test_damaged_report_is_refused(damage, message, tmp_path):
    (file := tmp_path / "report.json").write_text(damage(RELEASED[1].read_text("utf-8")), "utf-8")
    with pytest.raises(ValueError, match=message):
        load_report(file)


def list_paths(value, path=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    return [p for key, item in items for p in [(*path, key), *list_paths(item, (*path, key))]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.thorough
def test_any_damaged_value_gives_a_page_or_an_error(tmp_path, monkeypatch, rng):
    report = json.loads(RELEASED[1].read_bytes())
    report["results"] = [next(result for result in report["results"] if result["figures"])]
    file, paths = tmp_path / "report.json", list_paths(report)
    monkeypatch.setattr(sys, "argv", ["", "render", str(file), "--html", str(tmp_path / "a.html")])
    for index in rng.permutation(len(paths))[:60]:
        damaged, (*parents, key) = deepcopy(report), paths[index]
        values = None, [], {}, "x", -1, 1e308, 10**400, [None, None], [[1]]
        reduce(getitem, parents, damaged)[key] = values[rng.integers(len(values))]
        file.write_text(json.dumps(damaged))
        with suppress(SystemExit):
            assert main() == 0


def test_report_is_never_overwritten(tmp_path):
    (file := tmp_path / "report.json").write_bytes(RELEASED[0].read_bytes())
    result = run_command("render", file, "--html", file)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert file.read_bytes() == RELEASED[0].read_bytes()
