from textwrap import indent

NEVER_REPRODUCED = {
    "false": ("verify('x', exact(2), near(1, 0.5))", "contradicted", "outside"),
    "wide": ("verify('x', mean([-9, 9]), near(0, 1))", "inconclusive", "too few draws"),
    "nan": ("verify('x', exact(np.nan), at_least(0))", "error", "not finite"),
    "infinite": ("verify('x', exact(np.inf), at_least(0))", "error", "not finite"),
    "nan-draw": ("verify('x', mean([1, 2, np.nan]), at_least(0))", "error", "NaN"),
    "empty": ("verify('x', mean([]), at_least(0))", "error", "empty"),
    "no-trials": ("verify('x', proportion([]), at_least(0))", "error", "empty"),
    "no-variance": ("verify('x', mean([1, 1, 1]), at_least(0))", "error", "all draws are equal"),
    "dependent": ("verify('x', mean(np.eye(3)), at_least(-9))", "error", "one number"),
    "bare-number": ("verify('x', 1.0, at_least(0))", "error", "wrap the number"),
    "two-sizes": ("verify('x', exponent({1: [1, 2], 2: [2, 3]}), at_least(-1e9))", "error", "3 sizes"),
    "log-zero": (
        "verify('x', exponent({m: [0, 1] for m in (1, 2, 3)}), at_least(-1e9))", "error", "logarithm"
    ),
    "returns-early": ("return", "error", "checked nothing"),
    "exception": ("verify('x', exact(1), at_least(0))\n1 / 0", "error", "ZeroDivisionError"),
    "caught-failure": (
        "try: verify('x', exact(-1), at_least(0))\nexcept BaseException: pass\n"
        "verify('y', exact(1), at_least(0))",
        "contradicted", "outside",
    ),
    "caught-error": (
        "try: verify('x', mean([]), at_least(0))\nexcept BaseException: pass\n"
        "verify('y', exact(1), at_least(0))",
        "error", "empty",
    ),
    "skip-after-failure": ("verify('x', exact(-1), at_least(0))\npytest.skip()", "contradicted", ""),
}  # fmt: skip


def test_invalid_evidence_is_never_reproduced(project):
    project.write(
        "".join(
            f"@claim('t.{id}', '')\ndef test_{n}(verify):\n{indent(body, '    ')}\n"
            for n, (id, (body, _, _)) in enumerate(NEVER_REPRODUCED.items())
        )
        + "@claim('t.no-verify', '')\ndef test_none(): pass\n"
    )
    assert f"{len(NEVER_REPRODUCED) + 1} failed in" in project.run(code=1)
    for id, (_, verdict, reason) in NEVER_REPRODUCED.items():
        result = project.results[f"t.{id}"]
        assert (result["verdict"], reason in result["reason"]) == (verdict, True), result


def test_undecided_claim_gets_more_draws(project):
    project.write("""
        @claim("t.close", "")
        def test_close(coin, runs, verify):
            verify("mean", mean(runs.draws(4, coin.draw)), near(0, 0.3))
    """)
    project.run()
    result = project.results["t.close"]
    assert result["looks"] > 1
    assert result["checks"][0]["draws"] == 2 ** (result["looks"] + 1)


def test_failure_explains_itself_and_its_command_repeats_it(project):
    project.write("""
        @claim("t.off", "The centre is one.")
        def test_off(coin, runs, verify):
            verify("centre", mean(runs.draws(20, coin.draw)), near(1, 0.1))
    """)
    output = project.run("--claims-seed=7", "--claims-set", "centre=0.3", code=1)
    for part in (
        "claims seed: 7",
        "The centre is one.",
        "expected 1 ± 0.1",
        "centre=0.3",
        "repeat: pytest",
    ):
        assert part in output
    first = project.estimates
    project.run(*project.results["t.off"]["command"].split()[1:], "--claims-cache-clear", code=1)
    assert project.estimates == first


def test_controls_are_green_only_if_contradicted_by_measurement(project):
    project.write("""
        def centred(coin, verify):
            verify("centre", exact(coin.centre / coin.size), near(0, 0.01))

        @claim("t.sharp", "", control=control("moved", centre=1.0))
        def test_sharp(coin, verify): centred(coin, verify)

        @claim("t.blunt", "", control=control("harmless", size=5))
        def test_blunt(coin, verify): centred(coin, verify)

        @claim("t.crash", "", control=control("crashes", size=0))
        def test_crash(coin, verify): centred(coin, verify)

        @claim("t.none", "")
        def test_none(coin, verify): centred(coin, verify)
    """)
    assert "2 failed, 1 passed, 1 error" in project.run("--claims-controls", code=1)
    verdicts = [(result["verdict"], result["control"]) for result in project.results.values()]
    assert verdicts == [(v, True) for v in ("contradicted", "reproduced", "error", "error")]


def test_findings_are_strict_expected_failures(project):
    project.write("""
        @claim("t.known", "", control=control("moved", size=0))
        def test_known(coin, verify):
            verify("centre", exact(coin.centre), at_least(1), finding="the centre is 0")
            verify("size", exact(coin.size), at_least(10))
    """)
    assert "1 xfailed" in project.run()
    assert project.results["t.known"]["verdict"] == "contradicted"
    project.run("--claims-set=centre=2", code=1)
    project.run("--claims-set=size=2", code=1)


def test_not_run_fails_only_when_strict(project):
    project.write("""
        @claim("t.absent", "")
        def test_absent(verify):
            pytest.skip("buy a GPU")
    """)
    assert "buy a GPU" in project.run()
    assert project.results["t.absent"]["verdict"] == "not-run"
    project.run("--claims-strict", code=1)


def test_duplicate_ids_are_collection_error(pytester):
    same = "from pytest_claims import claim\n@claim('t.same', '')\ndef test_it(verify): pass"
    pytester.makepyfile(test_a=same, test_b=same)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*test_a.py*test_b.py*have the same id, t.same"])


def test_checks_outside_claim_cannot_pass_unread(pytester):
    pytester.makepyfile("def test_plain(verify): pass")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*for tests with @claim*"])
