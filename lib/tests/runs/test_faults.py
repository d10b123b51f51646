import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pytest_claims import Session, cacheable

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or limits")

# Two runs finish, and the others hang for as long as the file "hang" exists.
SWEEP = """
    @cacheable
    def step(index, rng):
        Path(f"started-{index}-{os.getpid()}").touch()
        while index >= 2 and Path("hang").exists():
            time.sleep(0.05)
        return rng.normal(size=2000)

    @claim("t.sweep", "")
    def test_sweep(runs, verify):
        results = runs.compute([Run(step, (index,), cost=10 - index) for index in range(4)])
        verify("mean", mean(np.ravel(results), assume="independent points"), near(0, 1))
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "fault", ["kill-9", *(pytest.param(f, marks=needs_posix) for f in ("ctrl-c", "killed worker"))]
)
def test_interrupted_sweep_keeps_finished_runs(fault, project):
    project.write(SWEEP)
    project.run(f"--claims-cache={project.path / 'reference'}")
    expected, last_report = project.estimates, project.report_file.read_bytes()
    for file in project.path.glob("started-*"):
        file.unlink()
    (project.path / "hang").touch()

    # A test runner in the background may have inherited an ignored SIGINT.
    own_signals = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    }
    session = project.start(jobs=2, **own_signals if fault == "ctrl-c" else {})
    wait_until(lambda: len(list(project.path.glob("started-*"))) == 4)
    children = psutil.Process(session.pid).children(recursive=True)
    if fault == "ctrl-c":
        os.killpg(session.pid, signal.SIGINT)
    elif fault == "kill-9":
        session.kill()
    else:
        os.kill(int(next(project.path.glob("started-3-*")).name.split("-")[2]), signal.SIGKILL)
    output = session.communicate(timeout=60)[0]
    wait_until(lambda: all(map(has_ended, children)))

    if fault == "killed worker":
        assert "a worker process was killed, perhaps for lack of memory" in " ".join(output.split())
        assert project.results["t.sweep"]["verdict"] == "error"
    else:
        assert project.report_file.read_bytes() == last_report
    assert session.returncode != 0
    (project.path / "hang").unlink()
    project.run()
    assert project.estimates == expected
    assert project.results["t.sweep"]["runs"] == {"used": 4, "cached": 2}


def test_damaged_entries_are_computed_again(project):
    project.write(SWEEP)
    project.run()
    expected = project.estimates
    truncated, garbled, *_ = project.cache.rglob("*.run")
    truncated.write_bytes(truncated.read_bytes()[:-500])
    garbled.write_bytes(garbled.read_bytes()[:5000] + b"garbage" + garbled.read_bytes()[5007:])
    project.run()
    assert project.estimates == expected
    assert project.results["t.sweep"]["runs"]["cached"] == 2


@needs_posix
def test_full_cache_loses_no_result(project):
    import resource

    project.write(SWEEP)
    output = project.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)))
    assert "runs are not cached" in output
    assert not [*project.cache.rglob("*.run"), *project.cache.rglob("*.tmp")]


@needs_posix
def test_segmentation_fault_is_not_reported_as_memory(project):
    project.write("""
        @claim("t.crash", "")
        def test_crash(runs, verify):
            runs.once(cacheable(lambda rng: __import__("ctypes").string_at(0)))
    """)
    project.run(code=1)
    reason = project.results["t.crash"]["reason"]
    assert ("SIGSEGV" in reason, "lack of memory" in reason) == (True, False)


def test_progress_is_printed_during_long_run(project):
    project.write("""
        from pytest_claims.runs import progress
        progress.LINE_INTERVAL_SECONDS = 0.5

        @claim("t.long", "")
        def test_long(runs, verify):
            verify("x", exact(runs.once(lambda rng: time.sleep(1.8) or 1)), at_least(0))
    """)
    assert project.run().count("t.long: 0/1 runs") >= 2


@pytest.mark.parametrize("wrapper", ["{}", "lambda rng: ({})(rng)"], ids=["worker", "loop"])
@pytest.mark.thorough
def test_progress_says_when_the_stopping_rule_is_out_of_reach(wrapper, project):
    function = wrapper.format("changed(SETUP, weight_decay=0.01, max_passes=4000).gap")
    project.write(f"""
        from pytest_claims.runs import progress
        from unifconv.spheres import Spheres
        progress.LINE_INTERVAL_SECONDS = 0.1
        SETUP = Spheres(m=256, dimension=20, width=64, fresh=10)

        @claim("t.decay", "")
        def test_decay(runs, verify): runs.once({function})
    """)
    assert "may never meet its stopping rule" in project.run(code=1)


def test_worker_ends_with_caller_that_is_not_its_parent():
    """As on Windows, the worker's parent id stays the same."""
    caller = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    start = f"print(flush=True); exit_with_process(psutil.Process({caller.pid}))"
    program = f"from pytest_claims.cache.worker import *; {start}"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        time.sleep(0.3)
        assert worker.poll() is None
        caller.communicate(b"\n")
        assert worker.wait(30) == 1


def test_workers_limit_threads_of_accelerate(tmp_path):
    with Session(cache=tmp_path, jobs=1) as session:
        read_limit = cacheable(lambda rng: os.path.expandvars("$VECLIB_MAXIMUM_THREADS"))
        assert session.runs.once(read_limit) == "1"
