"""A declared call is computed once, and never served from the cache after its inputs change."""

import errno
import gc
import importlib
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
import warnings
from dataclasses import dataclass, make_dataclass, replace
from enum import Enum
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal

from pytest_claims import Run, Session, Sweep, cacheable
from pytest_claims.runs.errors import RunError


@pytest.fixture(scope="module")
def shared_session(tmp_path_factory):
    with Session(cache=tmp_path_factory.mktemp("cache"), jobs=1) as session:
        yield session


@pytest.fixture
def session(shared_session, tmp_path, monkeypatch):
    """One worker serves all tests, each in its own working directory."""
    monkeypatch.chdir(tmp_path)
    shared_session.executor.printed_messages.clear()
    return shared_session


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, source):
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text("from pytest_claims import cacheable\n" + textwrap.dedent(source))
        importlib.invalidate_caches()

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def is_cached(session, function, *args):
    first, second = (session.runs.once(function, *args) for _ in range(2))
    return np.array_equal(first, second)


@cacheable
def log_draw(rng):
    with open("log", "a") as log:
        print("draw", file=log)
    return rng.random()


def count_logged_draws(directory="."):
    return len(Path(directory, "log").read_text().split())


def test_more_draws_compute_only_new_ones(session):
    first, second = session.runs.draws(40, log_draw), session.runs.draws(50, log_draw)
    assert_array_equal(first, second[:40])
    assert count_logged_draws() == 50


def test_declaration_changes_no_number(session):
    def draw_value(rng):
        return rng.random() + np.random.random()

    assert_array_equal(
        session.runs.draws(5, draw_value), session.runs.draws(5, cacheable(draw_value))
    )


def read_clock(*args):
    return time.time()


def test_call_is_cached_only_if_all_code_in_its_arguments_is_declared(session):
    @cacheable
    def apply(function, rng):
        return function()

    assert is_cached(session, cacheable(lambda rng: read_clock()))
    assert is_cached(session, apply, cacheable(lambda: time.time()))
    assert not is_cached(session, apply, read_clock)


@pytest.mark.parametrize("argument", [Enum("Kind", "A").A, make_dataclass("Config", ["lr"])(0.1)])
def test_class_without_code_needs_no_declaration(argument, session):
    assert is_cached(session, cacheable(lambda argument, rng: time.time()), argument)


def test_numba_function_of_a_test_file_is_cached_and_seeded(session):
    draw_value = pytest.importorskip("numba").njit(lambda: np.random.random())
    run = cacheable(lambda rng: [draw_value(), time.time()])
    assert is_cached(session, run)
    assert (
        session.runs.once(run)[0] == session.runs.once(lambda rng: [draw_value(), time.time()])[0]
    )


def test_subclass_does_not_inherit_declaration(session):
    @cacheable
    @dataclass(frozen=True)
    class Declared:
        def run(self, rng):
            return time.time()

    class Undeclared(Declared):
        pass

    assert is_cached(session, Declared().run)
    assert not is_cached(session, Undeclared().run)


def test_declared_files_and_variables_are_in_key(session, monkeypatch):
    @cacheable(files=["number.txt", "directory"], environment="NUMBER")
    def add_inputs(rng):
        files = Path("number.txt"), *Path("directory").iterdir()
        return sum(int(file.read_text()) for file in files) + int(os.environ["NUMBER"])

    Path("directory").mkdir()
    for number, other_file, variable, expected in ((1, "a", 1, 3), (2, "a", 1, 4), (2, "b", 5, 9)):
        Path("number.txt").write_text(str(number))
        Path("directory", other_file).write_text("1")
        monkeypatch.setenv("NUMBER", str(variable))
        assert session.runs.once(add_inputs) == expected
    assert not session.executor.printed_messages


@pytest.mark.parametrize("name", ["data.txt", "script.py"])
def test_undeclared_read_names_declaration(name, session):
    @cacheable
    def read_file(rng):
        import runpy

        try:
            return np.loadtxt(name) if name == "data.txt" else len(runpy.run_path(name))
        except Exception:
            return 0

    Path(name).write_text("1")
    with pytest.raises(RunError, match=rf"add @cacheable\(files=\['.*{name}'\]\)"):
        session.runs.once(read_file)


def test_metadata_of_an_editable_install_needs_no_declaration(session, monkeypatch, tmp_path):
    @cacheable
    def count_entry_points(rng):
        from importlib.metadata import entry_points

        return len(entry_points(group="group"))

    monkeypatch.syspath_prepend(tmp_path)
    Path("project.egg-info").mkdir()
    Path("project.egg-info/entry_points.txt").write_text("[group]\nname = module")
    assert session.runs.once(count_entry_points) == 1


def test_outputs_and_data_loader_workers_do_not_prevent_caching(session):
    @cacheable
    def train(rng):
        import torch

        batches = list(torch.utils.data.DataLoader(range(4), num_workers=1))
        torch.save(batches, "checkpoint.pt")
        return len(torch.load("checkpoint.pt")) + time.time(), torch.rand(())

    assert is_cached(session, train)


def test_torch_settings_do_not_reach_the_next_call(session):
    @cacheable
    def get_element_size(use_float64, rng):
        import torch

        if use_float64:
            torch.set_default_dtype(torch.float64)
        return torch.ones(1).element_size()

    assert [session.runs.once(get_element_size, flag) for flag in (True, False)] == [8, 4]


def test_patched_module_is_computed_in_the_caller_and_not_stored(
    session, write_module, monkeypatch
):
    write_module("settings", "SHIFT = 1")
    write_module(
        "model", "@cacheable\ndef run(rng):\n    import settings\n    return settings.SHIFT"
    )
    model = importlib.import_module("model")
    assert session.runs.once(model.run) == 1
    with monkeypatch.context() as patch:
        patch.setattr("settings.SHIFT", 5)
        assert session.runs.once(model.run) == 5
    assert "not cached" in session.executor.printed_messages.pop()
    assert session.runs.once(model.run) == 1


def test_lazy_module_of_declared_package_is_in_key(session, write_module, monkeypatch):
    source = "cacheable(__name__)\ndef run(rng):\n    from . import lazy\n    return lazy.VALUE"
    write_module("package/__init__", source)
    for value in (1, 22):
        write_module("package/lazy", f"VALUE = {value}")
        assert session.runs.once(importlib.import_module("package").run) == value
    assert not session.executor.printed_messages
    monkeypatch.setattr("package.lazy.VALUE", 3)
    assert session.runs.once(importlib.import_module("package").run) == 3


def test_imported_variable_keeps_its_identity(session, write_module):
    write_module("shared", "CONFIG = {'shift': 0}\ndef get_shift(): return CONFIG['shift']")
    from shared import CONFIG, get_shift

    @cacheable
    def run_with_shift(shift, rng):
        CONFIG["shift"] = shift
        result = get_shift()
        CONFIG["shift"] = 0
        return result

    assert session.runs.once(run_with_shift, 5) == 5


def test_modified_module_state_is_refused(session, write_module):
    write_module("counter", "C = []\n@cacheable\ndef run(rng): return C.append(1) or len(C)")
    for _ in range(2):
        with pytest.raises(ValueError, match="modifies `C`"):
            session.runs.draws(6, importlib.import_module("counter").run)


@pytest.mark.parametrize("location", ["~/.cache/project", "data"])
@pytest.mark.parametrize(
    "read",
    [
        lambda directory: np.load(f"{directory}/x.npy"),
        lambda directory: len(Path(directory, "x.npy").read_bytes()),
        lambda directory: __import__("torchvision").datasets.DatasetFolder(
            os.path.dirname(directory), np.load, (".npy",), allow_empty=True
        )[0][0],
    ],
)
def test_own_file_is_an_input_wherever_it_lies(location, read, session, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (directory := Path(location, "class").expanduser().resolve()).mkdir(parents=True)
    np.save(directory / "x.npy", 1)
    with pytest.raises(RunError, match=r"x\.npy, which it does not declare"):
        session.runs.once(cacheable(lambda rng: read(str(directory))))


def test_cache_of_numba_is_no_input_wherever_it_lies(project):
    project.environment["NUMBA_CACHE_DIR"] = str(project.path / "compiled")
    project.write("import numba\nadd = numba.njit(cache=True)(lambda x: x + 1)", "kernels.py", "")
    project.write("""
        import kernels

        @claim("t.compiled", "")
        def test_compiled(runs, verify):
            verify("x", exact(runs.once(cacheable(lambda rng: kernels.add(1)))), near(2, 0))
    """)
    for _ in range(2):
        assert "not cached" not in project.run("--claims-cache-clear")
        assert list((project.path / "compiled").rglob("*.nbi"))


@pytest.mark.parametrize("read", [lambda: os.getenv("DROPOUT", 0), lambda: "DROPOUT" in os.environ])
def test_undeclared_environment_variable_names_declaration(read, session):
    with pytest.raises(RunError, match=r"add @cacheable\(environment=\['DROPOUT'\]\)"):
        session.runs.once(cacheable(lambda rng: read()))


def test_memory_limit_of_slurm_is_no_input(session, monkeypatch):
    from unifconv.validation import get_memory_limit

    run = cacheable(lambda rng: get_memory_limit() and time.time())
    first = session.runs.once(run)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "9000")
    assert session.runs.once(run) == first


def test_training_in_the_caller_does_not_prevent_caching(project):
    project.write("""
        import numba
        from unifconv.problems.mnist import Mnist

        @claim("t.trained", "")
        def test_trained(runs, verify):
            numba.njit(lambda: (1, 2.0))()
            (setup := Mnist(m=16, width=16)).run(np.random.default_rng(0))
            verify("epochs", exact(runs.once(setup.run)["passes"]), at_least(1))
    """)
    assert "not cached" not in project.run()


def test_calls_of_one_request_keep_their_own_inputs(session):
    Path("number.txt").write_text("1")
    declared = cacheable(lambda rng: Path("number.txt").read_text(), files="number.txt")
    undeclared = cacheable(lambda rng: len(Path("number.txt").read_text()))
    with pytest.raises(RunError, match="does not declare"):
        session.runs.compute([Run(declared), Run(undeclared)])


class Point:
    x = 3


def test_run_may_pickle_classes_of_its_test_file(session):
    assert is_cached(
        session, cacheable(lambda rng: pickle.loads(pickle.dumps(Point())).x * time.time())
    )
    assert not session.executor.printed_messages


LOOKUPS = {
    "getattr on a package": 'getattr(models, "small").get_value()',
    "import by name": '__import__("importlib").import_module("models.dynamic").get_value()',
    "import by name of an earlier run's module": '__import__("static_" + "model").get_value()',
    "subclasses": "Base.__subclasses__()[0]().get_value()",
    "getattr on the test file": 'getattr(__import__("sys").modules[__name__], "get_" + "value")()',
    "compiled extension": "extension.get_value()",
}
EXTENSION = """
    #include <Python.h>
    static PyObject *get(PyObject *module, PyObject *args) { return PyLong_FromLong(VALUE); }
    static PyMethodDef methods[] = {{"get_value", get, METH_NOARGS}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension", 0, -1, methods};
    PyMODINIT_FUNC PyInit_extension(void) { return PyModule_Create(&definition); }
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_edit_counts_however_the_run_finds_the_code(project):
    (project.path / "models").mkdir()
    project.write("from . import small", "models/__init__.py", header="")
    project.write(EXTENSION, "extension.c", header="")
    for value in (1, 22):
        definition = f"def get_value(*args): return {value}"
        for name in ("models/small.py", "models/dynamic.py", "static_model.py"):
            project.write(definition, name, header="")
        options = f"-DVALUE={value}", f"-I{sysconfig.get_path('include')}", "-shared", "-fPIC"
        subprocess.check_call(["cc", *options, "extension.c", "-oextension.so"], cwd=project.path)
        functions = ", ".join(f"lambda rng: {lookup}" for lookup in LOOKUPS.values())
        project.write(f"""
            import extension, models, static_model
            cacheable(__name__)
            {definition}
            class Base: pass
            class Child(Base):
                {definition}

            @claim("t.lookups", "")
            def test_lookups(runs, verify):
                runs.once(lambda rng: static_model.get_value())
                for name, function in zip({list(LOOKUPS)}, [{functions}]):
                    verify(name, exact(runs.once(function)), near({value}, 0))
        """)
        project.run()


def test_edit_of_another_runs_module_computes_nothing_again(project):
    project.write("def get_value(): return 1", "second.py", header="")
    project.write("""
        import first, second
        cacheable(__name__)

        @claim("t.both", "")
        def test_both(runs, verify):
            runs.once(lambda rng: first.get_value())
            verify("x", exact(runs.once(lambda rng: second.get_value())), near(1, 0))
    """)
    for value in (1, 22):
        project.write(f"def get_value(): return {value}", "first.py", header="")
        project.run()
    assert project.results["t.both"]["runs"] == {"used": 2, "cached": 1}


def test_cached_loader_sees_changed_file(session, write_module):
    source = """
        import functools, pathlib
        @functools.cache
        def load(): return int(pathlib.Path("value.txt").read_text())
        @cacheable(files="value.txt")
        def run(rng): return load()
    """
    write_module("loader", source)
    for value in (1, 2):
        Path("value.txt").write_text(str(value))
        assert session.runs.once(importlib.import_module("loader").run) == value


def test_unpicklable_argument_is_computed_in_the_caller(session):
    assert session.runs.once(cacheable(lambda lock, rng: lock.locked()), threading.Lock()) == 0


def test_failure_is_not_replayed(session):
    @cacheable
    def allocate(rng):
        if not os.path.exists("has_memory"):
            raise MemoryError
        return 1

    with pytest.raises(RunError, match="MemoryError"):
        session.runs.once(allocate)
    Path("has_memory").touch()
    assert session.runs.once(allocate) == 1


def test_waiting_for_lock_names_process(session):
    cache = session.executor.caching.cache
    known_files = set(cache.directory.glob("*.pid"))
    session.runs.draws(1, log_draw, group="locked")
    (owner_file,) = set(cache.directory.glob("*.pid")) - known_files
    (lock := FileLock(owner_file.with_suffix(".lock"), thread_local=False)).acquire()
    threading.Timer(1.5, lock.release).start()
    session.runs.draws(2, log_draw, group="locked")
    assert f"waiting for process {os.getpid()}" in session.executor.printed_messages.pop()


CLAIMS = """
    import helper

    @cacheable
    def log_draw(coin, rng):
        from threadpoolctl import threadpool_info
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        with open("log", "a") as log:
            print("draw", file=log)
        return coin.draw(rng) + helper.get_shift()

    cacheable(Coin)

    @claim("t.first", "")
    def test_first(coin, runs, verify):
        verify("mean", mean(runs.draws(40, log_draw, coin)), near(0, 1))

    @claim("t.second", "")
    def test_second(coin, runs, verify):
        verify("mean", mean(runs.draws(40, log_draw, coin)), near(0, 1))
        verify("undeclared", mean(runs.draws(40, lambda rng: coin.draw(rng))), near(0, 1))
"""


@pytest.fixture
def claims(project):
    project.write("def get_shift(): return 0.0", "helper.py", header="")
    project.write(CLAIMS)
    return project


def test_sessions_share_draws_until_code_changes(claims):
    sessions = [claims.start(jobs=jobs) for jobs in (1, 2)]
    outputs = [session.communicate(timeout=120)[0] for session in sessions]
    assert [session.returncode for session in sessions] == [0, 0], outputs
    expected = claims.estimates
    assert count_logged_draws(claims.path) == 40

    claims.write('# A comment.\ndef get_shift():\n  "Text."\n  return 0.0', "helper.py", header="")
    claims.run("-n2", "--claims-cache-limit=70")
    assert (claims.estimates, count_logged_draws(claims.path)) == (expected, 40)
    assert claims.results["t.second"]["runs"] == {"used": 80, "cached": 40}
    assert Session(cache=claims.cache).executor.options.cache_byte_limit == 70e9

    claims.write("def get_shift(): return 0.25", "helper.py", header="")
    claims.run("--claim=t.first")
    assert claims.estimates["t.first"][0] == pytest.approx(expected["t.first"][0] + 0.25)


@cacheable
@dataclass(frozen=True)
class Accelerated:
    m: int = 1
    device: str = "cpu"

    def on_device(self, probe):
        return replace(self, device="card") if probe(os.getenv, "HAS_CARD") else self

    def run(self, rng):
        start_time = time.time()
        time.sleep(0.1)
        return [os.getppid(), start_time, time.time()]


def test_dask_gives_same_numbers_and_serializes_device_runs(claims):
    distributed = pytest.importorskip("distributed", reason="install the extra `dask`")
    claims.run()
    expected = claims.estimates
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster:
        client, directory = distributed.Client(cluster), str(claims.path)
        client.run(lambda: sys.path.append(directory))
        output = claims.run("--claims-cache-clear", f"--claims-dask={cluster.scheduler_address}")
        assert (claims.estimates, count_logged_draws(claims.path)) == (expected, 80)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
        assert output.count("send them to Dask") == 1

        worker = max(client.nthreads())
        client.run(lambda: os.environ.update(HAS_CARD="1"), workers=[worker])
        with Session(cache=claims.cache) as session:
            options = session.executor.options
            session.executor.options = replace(options, dask_address=cluster.scheduler_address)
            runs = np.array(sorted(map(list, session.sweep(Sweep(Accelerated(), 1, 4)).at(1))))
        assert set(runs[:, 0]) == {client.run(os.getpid)[worker]}
        assert (runs[1:, 1] >= runs[:-1, 2]).all()


@pytest.mark.thorough
def test_dask_runs_may_do_what_local_ones_may_and_its_faults_are_named(tmp_path):
    distributed = pytest.importorskip("distributed", reason="install the extra `dask`")

    @cacheable
    def train(rng):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with multiprocessing.Pool(1) as pool:
            return pool.apply(abs, [-1])

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=0, **settings) as cluster, Session(cache=tmp_path) as s:
        s.executor.options = replace(s.executor.options, dask_address=cluster.scheduler_address)
        threading.Timer(1, cluster.scale, [1]).start()
        assert s.runs.once(train) == 1
        assert "waiting for a worker" in s.executor.printed_messages.pop()
        with pytest.raises(RunError, match=r"crashed.*EXIT\(3\)"):
            s.runs.once(cacheable(lambda rng: os._exit(3)))
        assert s.runs.once(train, group=2) == 1
        threading.Timer(1, cluster.sync, [cluster.scheduler.close]).start()
        with pytest.raises(RunError, match="scheduler was lost"):
            s.runs.once(cacheable(lambda rng: time.sleep(20) or 1))


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_cache_works_without_flock(code, session, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(code, "no flock")))
    with warnings.catch_warnings(action="ignore"):
        assert is_cached(session, cacheable(lambda code, rng: time.time()), code)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_standard_library_behind_a_symbolic_link_is_no_local_code(tmp_path):
    program = f"""if True:
        import json, os, sys
        os.symlink(sys.base_prefix, link := {str(tmp_path / "prefix")!r})
        sys.base_prefix = sys.base_exec_prefix = link
        from pytest_claims.state.origins import is_local
        assert not is_local("json")
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_runs_are_cached_whatever_the_test_file_is_called(mode, project):
    (project.path / "checks").mkdir()
    project.write("", "checks/__init__.py", header="")
    body = """
        @cacheable
        def draw(rng):
            assert (value := rng.normal()) < 99
            return value

        @claim("t.named", "")
        def test_named(runs, verify):
            verify("mean", mean(runs.draws(40, draw)), near(0, 1))
    """
    project.write(body, "checks/model_test.py")
    assert "not cached" not in project.run(f"--import-mode={mode}")


@dataclass
class Dataset:
    values: np.ndarray


@cacheable
def count_loaded_datasets(dataset, index, rng):
    gc.collect()
    return dataset.values[0], index, sum(type(item) is Dataset for item in gc.get_objects())


@pytest.mark.parametrize(("size", "expected_count"), [(10, 3), (5_000_000, 1)])
def test_worker_holds_one_large_dataset_at_a_time(session, size, expected_count):
    datasets = [Dataset(np.full(size, float(value))) for value in range(3)]
    runs = [Run(count_loaded_datasets, (data, index)) for data in datasets for index in range(2)]
    expected = [(value, index, expected_count) for value in range(3) for index in range(2)]
    assert session.runs.compute(runs) == expected
