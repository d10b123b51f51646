"""Draws are a seeded loop, and none may modify a variable that existed before it."""

import copy
import functools
import itertools
import os
import random
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import strategies
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from pytest_claims import Grid, Run, Session, cacheable
from pytest_claims.runs import progress
from pytest_claims.runs.errors import DependentDrawsError, RunError
from pytest_claims.state.settings import get_torch_settings

WEIGHTS = np.zeros(1)
CONFIG = {"shift": 0.0}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(cache=tmp_path_factory.mktemp("cache"), jobs=2) as session:
        yield session


@pytest.fixture(params=["undeclared", "cacheable"])
def declare(request):
    return cacheable if request.param == "cacheable" else lambda function: function


def test_draws_run_once_and_in_order_in_the_callers_state(session, monkeypatch, tmp_path):
    monkeypatch.setitem(CONFIG, "shift", 1.0)
    monkeypatch.setattr(np, "ptp", lambda values: 2.0)

    def read_state(log, rng):
        print(value := rng.random(), file=log)
        warnings.warn("not converged", stacklevel=1)
        return value, CONFIG["shift"] + np.ptp([0]), os.getpid()

    with open(tmp_path / "log", "w") as log, pytest.warns(UserWarning, match="not conv") as caught:
        values, totals, process_ids = session.runs.draws(5, read_state, log)
    assert_array_equal(np.loadtxt(tmp_path / "log"), values)
    assert (set(totals), set(process_ids), len(caught)) == ({3}, {os.getpid()}, 5)


def test_undeclared_draws_do_not_import_the_cache(project):
    project.write("""
        import sys

        @claim("t.plain", "")
        def test_plain(runs, verify):
            verify("mean", mean(runs.draws(40, lambda rng: rng.random())), near(0.5, 1))
            assert "pytest_claims.cache.keys" not in sys.modules
    """)
    project.run()


def test_check_inside_a_draw_counts(declare, session):
    from pytest_claims import at_most, exact

    verify = (runs := session.runs).verify
    runs.draws(3, declare(lambda rng: verify("loss", exact(5), at_most(1)) or rng.random()))
    assert verify.get_verdict() == "contradicted"


class Settings:
    shift = 0


@cacheable
class Model:
    def __init__(self):
        self.weights = np.zeros(1)

    @functools.cached_property
    def features(self):
        return np.ones(3)


def generate_batches():
    yield from range(100)


def negate(array):
    array *= -1


MODIFICATIONS = {
    "list": (list, lambda value: value.append(1)),
    "long list": (lambda: [(i, i) for i in range(999)], lambda value: value.pop()),
    "large array, twice negated": (lambda: np.ones(10**5), negate),
    "strided array": (lambda: np.ones((4, 4))[::2, 1:], negate),
    "data frame": (lambda: pd.DataFrame({"a": [1.0]}), lambda v: v.__setitem__("a", v.a + 1)),
    "tensor": (lambda: torch.ones(10**5), lambda value: value.add_(1)),
    "gradient": (lambda: torch.nn.Linear(1, 1), lambda v: v(torch.ones(1)).backward()),
    "sparse tensor": (lambda: torch.eye(3).to_sparse(), lambda value: value.mul_(2)),
    "attribute": (SimpleNamespace, lambda value: setattr(value, "weights", 1)),
    "generator": (generate_batches, next),
    "iterator": (lambda: iter(range(100)), next),
    "counter": (itertools.count, next),
    "random generator": (lambda: np.random.default_rng(0), lambda value: value.random()),
    "cached property": (Model, lambda value: value.features.fill(0)),
}


@pytest.mark.parametrize("kind", MODIFICATIONS)
def test_modified_argument_is_refused_by_name(kind, declare, session):
    create, modify = MODIFICATIONS[kind]

    def train(shared, rng):
        modify(shared)
        return rng.random()

    with pytest.raises(DependentDrawsError, match=r"modifies `(shared|features)`.*allow_modified"):
        session.runs.draws(4, declare(train), create())


@pytest.mark.parametrize(
    ("modify", "name"),
    [
        (lambda: WEIGHTS.__iadd__(1), "WEIGHTS"),
        (lambda: setattr(Settings, "shift", Settings.shift + 1), "shift"),
        (lambda: setattr(Settings, f"added_{len(vars(Settings))}", 1), "Settings"),
        (lambda history=[]: history.append(1), "history"),
    ],
)
def test_single_draw_may_not_modify_what_its_helpers_reach(modify, name, declare, session):
    with pytest.raises(DependentDrawsError, match=f"`{name}`"):
        session.runs.once(declare(lambda rng: [modify(), 1][1]))


def test_writable_memory_map_is_a_variable(session, tmp_path):
    data = np.memmap(tmp_path / "data", float, "w+", shape=3)
    with pytest.raises(DependentDrawsError, match="`data`"):
        session.runs.once(lambda rng: data.fill(1) or 1)


@pytest.mark.parametrize("size", [None, 2])
def test_cache_may_gain_entries_but_the_first_draw_may_not_edit_one(size, declare, session):
    @functools.lru_cache(size)
    def load_labels(key):
        return np.zeros(10)

    assert session.runs.draws(9, declare(lambda rng: load_labels(rng.random()).sum())).sum() == 0
    # A second edit changes nothing more, so only a digest from before the first can tell.
    with pytest.raises(DependentDrawsError, match="`load_labels`"):
        session.runs.draws(4, declare(lambda rng: load_labels(0).fill(1) or 1))
    assert load_labels(0).sum() == 0


def test_cached_loader_runs_once_for_all_requests(session, capsys):
    load = functools.cache(lambda: print("loading") or np.ones(3))
    for group in range(3):
        session.runs.draws(3, lambda rng: load().sum(), group=group)
    assert capsys.readouterr().out.count("loading") == 1


def test_change_that_a_later_configuration_undoes_is_refused(session):
    def set_shift(shift, index, rng):
        CONFIG["shift"] = shift
        return shift

    with pytest.raises(DependentDrawsError, match="`CONFIG`"):
        session.runs.compute(
            [Run(set_shift, (shift, n)) for n, shift in enumerate((0.0, 1.0, 0.0))]
        )
    CONFIG["shift"] = 0.0


def test_cached_entry_of_one_configuration_may_not_be_edited_by_another(declare, session):
    def train(model, index, rng):
        model.features[0] += index == 3
        return index

    model, run = Model(), declare(train)
    with pytest.raises(DependentDrawsError, match="`features`"):
        session.runs.compute([Run(run, (model, index)) for index in range(6)])


def test_measure_may_not_modify_a_variable(session):
    @dataclass(frozen=True)
    class Setup:
        a: int = 0

        def run(self, rng):
            return rng.random()

    values = []
    with pytest.raises(DependentDrawsError, match="`values`"):
        session.sweep(Grid(Setup(), {"a": [0, 1]}, 2)).each(lambda run: values.append(run) or 1)


def test_allowed_variable_gets_every_change_and_is_reported(project):
    project.write("""
        cacheable(__name__)

        @claim("t.log", "", allow_modified=["losses"])
        def test_log(runs, verify):
            losses = []
            values = runs.draws(9, lambda rng: losses.append(rng.random()) or losses[-1])
            verify("differences", exact(np.sum(values != losses)), near(0, 0))
    """)
    assert "changes to losses" in " ".join(project.run("--claims-html=page.html").split())
    assert project.results["t.log"]["allow_modified"] == ["losses"]
    assert "changes to losses" in (project.path / "page.html").read_text("utf-8")


READS = {
    "sparse tensor": (
        lambda: torch.sparse_coo_tensor([[0], [1]], [1.0], (169_343,) * 2, check_invariants=True),
        lambda value: torch.sparse.sum(value),
    ),
    "meta tensor": (lambda: torch.empty(10**6, 10**6, device="meta"), lambda value: value.ndim),
    "lazy module": (lambda: torch.nn.LazyLinear(1), lambda v: copy.deepcopy(v)(torch.ones(3))),
    "sparse matrix": (lambda: sparse.csr_array(([1.0], [0], [0, 1])), lambda v: v.max() + v.sum()),
    "data frame": (lambda: pd.DataFrame({"a": [1], "b": [2.0]}), lambda v: v.groupby("a").b.sum()),
    "cached property": (Model, lambda value: value.features),
    "thread pool": (ThreadPoolExecutor, lambda value: value.submit(int).result()),
    "lock": (threading.Lock, lambda value: value.locked()),
}


@pytest.mark.parametrize("kind", READS)
def test_ordinary_use_is_no_modification(kind, declare, session):
    create, read = READS[kind]
    run = declare(lambda shared, rng: [read(shared), rng.random()][1])
    assert len(set(session.runs.draws(4, run, create()))) == 4


def test_cached_property_changes_no_seed(session):
    model, run = Model(), lambda model, rng: model.features[0] * rng.random()
    assert session.runs.once(run, model) == session.runs.once(run, model)


def test_state_of_a_library_may_change(session, monkeypatch):
    from matplotlib import rcParams

    monkeypatch.setitem(rcParams, "font.size", 10)
    assert session.runs.once(lambda rng: rcParams.update({"font.size": 20}) or 1) == 1


def test_strategy_of_hypothesis_gives_examples(session):
    examples = session.runs.examples(100, strategies.integers, lambda value: {"odd": value % 2})
    assert examples.largest("odd").estimate == 1


@pytest.mark.parametrize("save", [np.save, lambda path, value: torch.save(float(value), path)])
def test_file_may_be_read_back_but_not_resumed_from(save, declare, session, tmp_path):
    def load(path):
        return np.load(path) if save is np.save else torch.load(path)

    def restore_best(path, rng):
        save(path, value := rng.random())
        return load(path) == value

    def resume(path, rng):
        save(path, value := rng.random() + (load(path) if path.exists() else 0))
        return value

    assert session.runs.draws(30, declare(restore_best), tmp_path / "best.npy").all()
    with pytest.raises(DependentDrawsError, match=r"the file .*last\.npy"):
        session.runs.draws(5, declare(resume), tmp_path / "last.npy")


def test_reading_a_file_reads_no_field(session, tmp_path):
    @dataclass(frozen=True)
    class Setup:
        unused: int = 0

        def run(self, rng):
            return int((tmp_path / "data").read_text())

    (tmp_path / "data").write_text("1")
    (runs := session.runs).once(Setup().run)
    assert runs.usage == {}


def test_first_draw_may_download_for_the_others(session, tmp_path):
    def read_data(path, rng):
        if not path.exists():
            path.write_text("7")
        return int(path.read_text())

    assert set(session.runs.draws(5, read_data, tmp_path / "data")) == {7}


def test_process_settings_are_restored_after_each_draw(declare, session, tmp_path, request):
    def change_settings(rng):
        seen = os.path.expandvars("$EXPORTED_SEED"), os.getcwd(), str(get_torch_settings())
        os.environ["EXPORTED_SEED"] = "1"
        os.chdir(tmp_path)
        torch.set_default_dtype(torch.float16)
        torch.set_default_device("meta")
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True
        return seen

    torch.set_default_dtype(torch.float64)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    expected = "$EXPORTED_SEED", os.getcwd(), str(get_torch_settings())
    assert set(zip(*session.runs.draws(6, declare(change_settings)), strict=True)) == {expected}
    assert (str(get_torch_settings()), os.getcwd()) == (expected[2], expected[1])


@pytest.mark.parametrize("declaration", ["", "cacheable(__name__)"])
@pytest.mark.thorough
def test_import_inside_a_draw_counts_as_preceding_all_draws(declaration, project):
    module = "import numpy, torch\ntorch.set_default_dtype(torch.float64)\nnumpy.random.seed(0)"
    project.write(f"{module}\nCALLS = []", "lazy.py", header="")
    project.write(f"""
        {declaration}

        def draw(should_modify, rng):
            lazy = __import__("lazy")
            lazy.CALLS += [1] * should_modify
            return lazy.torch.rand(()), np.random.random()

        @claim("t.lazy", "")
        def test_lazy(runs, verify):
            first, second = (np.array(runs.draws(4, draw, False)) for _ in range(2))
            verify("distinct", exact(len({{*first.ravel(), *second.ravel()}})), near(8, 0))
            verify("in float32", exact(np.sum(first == first.astype("f4"))), near(0, 0))
    """)
    project.run(jobs=2)
    project.write(
        Path(project.path, "test_claims.py").read_text().replace("False", "True"), header=""
    )
    assert "`CALLS`" in project.run(code=1)


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [(lambda rng: sys.exit(0), RunError, "SystemExit"), (lambda rng: 1 / 0, ZeroDivisionError, "")],
)
def test_failure_names_its_draw(function, kind, message, session):
    with pytest.raises(kind, match=f"(?s){message}.*in the run .*, draw 0"):
        session.runs.draws(2, function)


def test_slow_request_prints_one_declaration_hint(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SLOW_REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(progress, "BAR_INTERVAL_SECONDS", 0.1)
    with Session(cache=tmp_path) as session:
        session.executor.terminal = terminal = StringIO()
        for _ in range(2):
            session.runs.once(lambda rng: time.sleep(0.6) or 1)
    assert terminal.getvalue().count("to use all cores") == 1


@numba.njit
def draw_in_numba():
    return np.random.random()


def test_global_generators_are_seeded_alike_on_both_routes(session):
    def use_global_generators(law, rng):
        return np.random.random(), random.gauss(0, 1), torch.rand(()), law.rvs(), draw_in_numba()

    states = random.getstate(), np.random.get_state()[1].copy()
    undeclared = np.array(session.runs.draws(12, use_global_generators, stats.norm()))
    declared = session.runs.draws(12, cacheable(use_global_generators), stats.norm())
    assert len(np.unique(undeclared)) == 60
    assert_array_equal(declared, undeclared)
    assert random.getstate() == states[0]
    assert_array_equal(np.random.get_state()[1], states[1])
