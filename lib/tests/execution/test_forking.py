"""An undeclared draw returns what it would in the caller, as if no other draw had run."""

import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import stats

from pytest_claims import Session
from pytest_claims.runs import executor, forking, progress
from pytest_claims.runs.errors import RunError, StateChangedError

pytestmark = pytest.mark.skipif(not executor.CAN_FORK, reason="needs fork")
WEIGHTS = np.zeros(1)
CONFIG = {"shift": 0.0}


@pytest.fixture
def no_fork(monkeypatch):
    monkeypatch.setattr(executor, "CAN_FORK", False)


def update_weights(rng):
    WEIGHTS[:] += 1
    return WEIGHTS[0]


def update_argument(weights, lock, rng):
    weights += 1
    return weights[0]


def test_caller_state_reaches_draws(session, monkeypatch, tmp_path):
    monkeypatch.setitem(CONFIG, "shift", 1.0)
    monkeypatch.setattr(np, "ptp", lambda values: 2.0)
    monkeypatch.setenv("SHIFT", "4")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)

    def read_state(rng):
        total = CONFIG["shift"] + np.ptp([0]) + float(os.environ["SHIFT"])
        return total + 8 * torch.backends.cudnn.benchmark, os.getpid()

    totals, process_ids = session.runs.draws(3, read_state)
    assert totals.tolist() == [15] * 3
    assert os.getpid() not in process_ids
    assert not list(tmp_path.rglob("*.run"))


def test_closure_may_hold_pytest_fixtures(session, request):
    runs = session.runs
    first, second = (
        runs.once(lambda rng: request and runs.effort * rng.random()) for _ in range(2)
    )
    assert first == second


def test_global_state_does_not_leak_between_draws(session):
    assert set(session.runs.draws(9, update_weights)) == {1}
    assert WEIGHTS[0] == 0


def test_leak_behind_constant_result_is_detected(session):
    assert not session.runs.draws(12, lambda rng: update_weights(rng) == 2).any()


def test_leak_through_library_is_detected_by_replay(session):
    def count_calls(rng):
        sys.call_count = getattr(sys, "call_count", 0) + 1
        return sys.call_count

    assert set(session.runs.draws(9, count_calls)) == {1}


def test_error_caused_by_earlier_draw_is_not_reported(session):
    items = [7]
    assert set(session.runs.draws(6, lambda rng: items.pop())) == {7}


def test_lazily_imported_module_does_not_leak(session, tmp_path, monkeypatch):
    (tmp_path / "lazy_counter.py").write_text("COUNTS = []")
    monkeypatch.syspath_prepend(tmp_path)

    def count_calls(rng):
        counts = __import__("lazy_counter").COUNTS
        counts.append(1)
        return len(counts) == 2

    assert not session.runs.draws(9, count_calls).any()
    assert sys.modules.pop("lazy_counter").COUNTS == []


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_open_file_has_its_own_offset(mode, session, tmp_path):
    (path := tmp_path / "rows").write_bytes(bytes(range(256)))
    with open(path, mode, buffering=0) as file:
        file.seek(5)
        assert set(session.runs.draws(8, lambda rng: file.read(1)[0])) == {5}
        assert file.tell() == 5


def test_buffered_log_is_written_once(session, tmp_path):
    with open(tmp_path / "log", "w") as log:
        log.write("caller\n")
        session.runs.once(lambda rng: log.write("draw\n"))
    assert (tmp_path / "log").read_text() == "caller\ndraw\n"


def test_hang_in_fork_is_retried_in_caller(session, monkeypatch):
    monkeypatch.setattr(forking, "IDLE_TIMEOUT_SECONDS", 0.5)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        time.sleep(0.05)
        assert session.runs.once(lambda rng: pool.submit(os.getpid).result()) == os.getpid()
    assert "computed in the calling process" in "".join(session.executor.printed_messages)


@pytest.mark.parametrize("failure", ["signal", "error"])
def test_failure_caused_by_fork_is_retried_in_caller(failure, session):
    caller_id = os.getpid()

    def require_caller(rng):
        if os.getpid() != caller_id and failure == "signal":
            os.kill(os.getpid(), signal.SIGTERM)
        if os.getpid() != caller_id:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        return 1

    assert session.runs.once(require_caller) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rng: os._exit(0), "crashed: exit code 0"),
        (lambda rng: sys.exit(0), "SystemExit"),
        (lambda rng: os.kill(os.getpid(), signal.SIGKILL), "lack of memory"),
        (lambda rng: 1 / 0, "ZeroDivisionError: division by zero\nin the run .*, draw"),
    ],
)
def test_failure_is_reported(function, message, session):
    with pytest.raises(RunError, match=message):
        session.runs.draws(2, function)


def test_slow_request_prints_one_declaration_hint(session, monkeypatch):
    monkeypatch.setattr(progress, "SLOW_REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(progress, "BAR_INTERVAL_SECONDS", 0.1)
    session.executor.terminal = terminal = StringIO()
    for _ in range(2):
        session.runs.once(lambda rng: time.sleep(0.4) or 1)
    assert terminal.getvalue().count("add @cacheable to") == 1


@numba.njit
def draw_in_numba():
    return np.random.random()


def use_global_generators(distribution, rng):
    return np.random.random(), random.random(), torch.rand(()), distribution.rvs(), draw_in_numba()


def test_global_generators_are_seeded_alike_on_every_route(tmp_path, monkeypatch):
    draw_in_numba()
    results, states = [], (random.getstate(), np.random.get_state()[1].copy())
    for job_count, can_fork in ((1, True), (3, True), (1, False)):
        monkeypatch.setattr(executor, "CAN_FORK", can_fork)
        with Session(cache=tmp_path, jobs=job_count) as session:
            results.append(np.array(session.runs.draws(12, use_global_generators, stats.norm())))
    assert len(np.unique(results[0])) == 60
    assert_array_equal(results[1:], [results[0]] * 2)
    assert random.getstate() == states[0]
    assert_array_equal(np.random.get_state()[1], states[1])


@pytest.mark.usefixtures("no_fork")
def test_in_process_draw_gets_copy_of_its_arguments(session):
    weights = np.zeros(1)
    assert set(session.runs.draws(20, update_argument, weights, threading.Lock())) == {1}
    assert weights[0] == 0


@pytest.mark.usefixtures("no_fork")
def test_in_process_change_of_closure_is_error(session):
    counts = []
    with pytest.raises(StateChangedError, match="modifies a global variable, its closure"):
        session.runs.draws(5, lambda rng: counts.append(1) or len(counts))


def test_torch_is_seeded_when_helper_imports_it(project):
    project.write("""
        def draw_with_torch():
            import torch
            from torch.utils.data import DataLoader
            torch.set_default_dtype(torch.float64)
            return torch.rand(()) + sum(int(b.sum()) for b in DataLoader(range(4), num_workers=1))

        @claim("t.torch", "")
        def test_torch(runs, verify):
            first, second = (runs.draws(4, lambda rng: draw_with_torch()) for _ in range(2))
            verify("distinct", exact(len({*first, *second})), near(4, 0))
            verify("caller's dtype", exact(__import__("torch").ones(1).element_size()), near(4, 0))
    """)
    project.run(jobs=2)
