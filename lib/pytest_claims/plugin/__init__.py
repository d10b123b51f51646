"""The entry point. In a project without claims it registers options and marks, and no more."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_claims.plugin import options

if TYPE_CHECKING:
    from pytest_claims.runs.executor import Executor
    from pytest_claims.runs.runs import Runs
    from pytest_claims.runs.sweeps import Grid, Sweep, SweepResult
    from pytest_claims.verification.verify import Verify

OPTIONS = pytest.StashKey[options.Options]()
TERMINAL_DESCRIPTOR = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.register_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    # pytest chooses its ini file before it knows this plugin's options, and takes an existing DIR
    # in `--claims-data DIR` for a test path. A Config cannot be parsed twice, so pytest restarts.
    typed_args = list(config.invocation_params.args)
    joined_args = options.join_path_options(typed_args)
    if joined_args == typed_args or hasattr(config, "workerinput"):
        return None
    # Two captures at once would leave a debugger without its input.
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    return pytest.main(joined_args, config.invocation_params.plugins)


@pytest.hookimpl(wrapper=True, specname="pytest_cmdline_main")
def pytest_disable_xdist_for_listing(config: pytest.Config) -> Generator[None, Any, Any]:
    # A wrapper runs before xdist reads its options. Its workers could not print the list.
    if options.get_value(config, "claims-list") and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    from pytest_claims.plugin.reporter import ReporterPlugin
    from pytest_claims.plugin.selection import SelectionPlugin

    config.addinivalue_line("markers", "claim: a test made by pytest_claims.claim")
    for scale, description in options.SCALES.items():
        config.addinivalue_line("markers", f"{scale}: {description}")
    settings = config.stash[OPTIONS] = options.Options(config)
    # Progress must reach the terminal while pytest captures the tests' output.
    config.stash[TERMINAL_DESCRIPTOR] = os.dup(2)
    config.add_cleanup(lambda: os.close(config.stash[TERMINAL_DESCRIPTOR]))
    config.pluginmanager.register(SelectionPlugin(config, settings))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(ReporterPlugin(config, settings))
        prepare_session(settings)


def prepare_session(settings: options.Options) -> None:
    """Do what must happen once, before any claim and before xdist starts its workers."""
    if settings.executor.dask_address:
        from pytest_claims.cache.pools import DaskPool

        try:
            DaskPool(settings.executor.dask_address).close()
        except ValueError as error:
            raise pytest.UsageError(str(error)) from error
    if settings.clear_cache:
        from pytest_claims.cache.storage import Cache

        Cache(settings.executor.cache_directory).prune(0)


@pytest.fixture
def verify(request: pytest.FixtureRequest) -> Verify:
    """Check a measurement against a range: verify(name, measured, expected)."""
    from pytest_claims.plugin.claim_item import CLAIM_ITEM

    if CLAIM_ITEM not in request.node.stash:
        raise TypeError("verify and runs are for tests with @claim, whose checks give a verdict")
    return request.node.stash[CLAIM_ITEM].verify


@pytest.fixture(scope="session")
def _claims_executor(pytestconfig: pytest.Config) -> Iterator[Executor]:
    from pytest_claims.runs.executor import Executor

    settings, descriptor = pytestconfig.stash[OPTIONS], pytestconfig.stash[TERMINAL_DESCRIPTOR]
    with open(descriptor, "w", buffering=1, errors="replace", closefd=False) as terminal:
        executor = Executor(settings.executor, terminal)
        yield executor
        executor.close()


@pytest.fixture
def runs(request: pytest.FixtureRequest, verify: Verify) -> Runs:
    """Compute seeded runs: runs.draws(count, function)."""
    from pytest_claims.plugin.claim_item import CLAIM_ITEM
    from pytest_claims.runs.runs import Runs

    claim_item = request.node.stash[CLAIM_ITEM]
    if claim_item.runs is None:  # Later looks keep it.
        verify.allows_more_draws = True
        claim_item.runs = Runs(
            request.getfixturevalue("_claims_executor"),
            verify,
            request.config.stash[OPTIONS].seed,
            claim_item.id,
            allow_fixed_seed=claim_item.claim.allow_fixed_seed,
            allow_modified=claim_item.claim.allow_modified,
        )
    return claim_item.runs


@pytest.fixture
def sweep(runs: Runs, claims_data: Path) -> Callable[[Sweep | Grid], SweepResult]:
    """Run a set-up in several configurations: sweep(mnist).of(lambda run: run.test_error)."""
    from pytest_claims.runs.sweeps import run_sweep

    return partial(run_sweep, runs, claims_data)


@pytest.fixture(scope="session")
def claims_data(pytestconfig: pytest.Config) -> Path:
    """The directory that --claims-data names."""
    return pytestconfig.stash[OPTIONS].data_directory
