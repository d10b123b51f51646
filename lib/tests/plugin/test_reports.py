import csv
import html
import os
import re
import shutil
from unittest.mock import ANY
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from pytest_claims import Curve, Verify
from pytest_claims.reports import drawing

SPECIAL_TEXT = "a < b & c | `d` <script>alert(1)</script> *e* [f](g) $h$ snake_case ]]>"
CLAIMS = f"""
    SPECIAL_TEXT = {SPECIAL_TEXT!r}

    @claim("t.holds", "ε_gen ≤ m^0.5")
    def test_holds(coin, runs, verify):
        fit = exponent({{m: m * np.exp(runs.draws(30, coin.draw, group=m)) for m in (1, 10, 100)}})
        verify("exponent", fit, at_least(0.5), paper=1)
        verify.series(m=fit.x, odd=[np.nan, np.inf])
        verify.figure("m", SPECIAL_TEXT, fit.curve(SPECIAL_TEXT), fit.reference("=paper", 1))
        verify.table(SPECIAL_TEXT, [{{"name": "=1+1", "text": SPECIAL_TEXT + r" \\input{{x}} 5% ε", "number": -1.5, "fit": fit}}])

    @claim("t.a-claim-with-a-very-long-identifier", SPECIAL_TEXT)
    def test_fails(verify):
        verify(SPECIAL_TEXT, mean([-123456.7, -123456.8, -123456.75]), near(0.88888, 0.01234))

    @claim("t.skips", "")
    def test_skips(verify):
        pytest.skip(SPECIAL_TEXT)
"""


@pytest.fixture
def output(project):
    project.write(CLAIMS)
    files = "--claims-html=page.html", "--claims-markdown=summary.md", "--junitxml=junit.xml"
    files += ("--claims-figures=figures",)
    project.write("text.usetex: True", "matplotlibrc", header="")
    project.environment["MPLBACKEND"] = "module://absent.backend"
    return project.run(*files, "-v", code=1)


def test_json_terminal_markdown_and_junit(project, output):
    assert project.report["format"] == 1
    assert {"python", "torch", "device", "commit"} <= project.report["environment"].keys()
    holds = project.results["t.holds"]
    assert holds["checks"][0]["expected"] == [0.5, None]
    assert holds["series"] == {"m": [1, 10, 100], "odd": [None, None]}

    table = output[output.index("claim (quick scale)") : output.index("json report")]
    assert max(map(len, table.splitlines())) <= 80, table

    markdown = (project.path / "summary.md").read_text(encoding="utf-8")
    rendered = MarkdownIt("commonmark").enable("table").render(markdown)
    assert html.escape(SPECIAL_TEXT, quote=False) in rendered
    assert rendered.count("<td") == 3 * 6 + 4

    assert SPECIAL_TEXT in ElementTree.parse(project.path / "junit.xml").find(".//failure").text
    properties = ElementTree.parse(project.path / "junit.xml").find(".//properties")
    values = {element.get("name"): element.get("value") for element in properties}
    assert (values["claim"], values["claim verdict"]) == ("t.holds", "reproduced")
    assert re.fullmatch(r"measured .* \[.*\], expected ≥ 0.5", values["claim check: exponent"])


def test_figures_and_tables_for_paper(project, output):
    def read_rows(name):
        with open(project.path / "figures" / name, encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))

    assert (project.path / "figures" / "t.holds-quick-1.pdf").read_bytes().startswith(b"%PDF")
    assert [row[0] for row in read_rows("t.holds-quick-1.csv")] == [
        "curve",
        *[ANY] * 3,
        *["'=paper: slope 1 only, at our level"] * 3,
    ]
    assert read_rows("t.holds-quick-table-1.csv")[1][:3] == ["'=1+1", ANY, "-1.5"]
    header, row = read_rows("t.holds-quick-table-1.csv")
    assert header[3:] == ["fit", "fit low", "fit high"]
    assert float(row[4]) < float(row[3]) < float(row[5])
    header, *points = read_rows("t.holds-quick-1.csv")
    assert header[3:] == [
        "minus one standard error",
        "plus one standard error",
        "band low",
        "band high",
    ]
    assert all(float(point[3]) < float(point[2]) < float(point[4]) for point in points[:3])
    latex = (project.path / "figures" / "t.holds-quick-table-1.tex").read_text(encoding="ascii")
    assert r"\textbackslash{}input\{x\} 5\% $\varepsilon$ & $-$1.5 & " in latex
    assert r"99.9\% confidence intervals; 90 draws for each measurement" in latex


def test_failure_names_outlier_and_repeats_it(project):
    project.write("""
        @claim("t.outlier", "")
        def test_outlier(runs, verify):
            verify("x", mean(runs.draws(40, lambda rng: rng.standard_cauchy())), at_least(1e6))
    """)
    output = project.run(code=1)
    (values,) = project.results["t.outlier"]["checks"][0]["values"]
    index = max(range(40), key=lambda index: abs(values[index]))
    assert f"to repeat it, add --claims-draw={index}" in output
    assert f"returns {values[index]}" in project.run(f"--claims-draw={index}", code=1)


def test_terminal_without_unicode(project):
    project.write("""
        @claim("t.greek", "ε ≥ 1")
        def test_greek(verify): verify("ε", exact(0), at_least(1))
    """)
    project.environment["PYTHONIOENCODING"] = "cp1252"
    output = project.run(code=1)
    assert "\nepsilon >= 1\n" in output
    assert "\n" + "    epsilon".ljust(36) + ">= 1".ljust(16) + "0\n" in output


def test_labels_explain_themselves(project):
    project.write("""
        @claim("t.words", "", note="It fails at slow scale.")
        def test_words(runs, verify):
            runs.draws(1000, lambda rng: rng.random())
            verify("error", exact(1, 8, statistic="minimum"), at_least(1), paper=1)
            verify("rate", exact(0.5), near(0.4, rel=0.5), paper=0.4)
            verify.table("Means", [{"x": mean(runs.draws(30, lambda rng: rng.normal()))}])
    """)
    assert "It fails at slow scale." in project.run("--claims-html=page.html")
    page = (project.path / "page.html").read_text("utf-8")
    parts = "1.00 (minimum over 8 runs)", "≥ 1 (as in the paper)", "30 draws for each measurement"
    assert all(part in page for part in parts)
    assert "0.4 ± 0.2 (our tolerance; the paper has 0.4)" in page
    assert "Test file: <code>test_claims.py" in page


def test_point_at_zero_is_drawn():
    verify = Verify()
    verify.figure("noise", "error", Curve("measured", [0, 0.1, 0.2], [1, 10, 100]))
    (axes,) = drawing.plot_figure(verify.figures[0]).axes
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlim()[0] < 0) == ("linear", "log", True)


@pytest.mark.parametrize("panel_count", [1, 2, 3, 10])
def test_labels_and_legend_fit_the_figure(panel_count):
    curves = [Curve("x", [1, 9], [1, 2], panel=f"measure {index}") for index in range(panel_count)]
    verify, label = Verify(), "value ÷ value at the smallest m at width=128"
    verify.figure("m", label, Curve("generalization gap (slope -0.5)", [1, 9], [2, 1]), *curves)
    (figure := drawing.plot_figure(verify.figures[0])).draw_without_rendering()
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.texts)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(box.overlaps(figure.legends[0].get_tightbbox()) for box in boxes)


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="install chromium and chromedriver")
def test_page_in_browser(project, output):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for flag in [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ] + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:

        def evaluate(expression):
            return browser.execute_script(f"return {expression}")

        phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get((project.path / "page.html").as_uri())
        assert evaluate("document.documentElement.scrollWidth") <= 360
        assert (
            evaluate("document.scripts.length + performance.getEntriesByType('resource').length")
            == 0
        )
        assert evaluate("document.querySelector('h2').textContent") == "Unexpected failures"
        assert evaluate("document.querySelectorAll('.statement')[1].textContent") == SPECIAL_TEXT
        assert evaluate("document.querySelector('.statement sub').textContent") == "gen"
        words = evaluate("document.querySelector('figure svg').textContent").split()
        assert SPECIAL_TEXT in " ".join(words)
        assert "1 reproduced" in evaluate("document.querySelector('.counts').textContent")
        for scheme, is_light in (("light", True), ("dark", False)):
            media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
            browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
            page = evaluate("getComputedStyle(document.body).backgroundColor")
            assert (page == "rgb(255, 255, 255)") == is_light
            ink = evaluate("getComputedStyle(document.querySelector('figure text')).fill")
            assert ink in ("currentcolor", evaluate("getComputedStyle(document.body).color"))
