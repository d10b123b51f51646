"""Independent runs of one set-up at each combination of the values of some of its fields."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, product, repeat
from math import log, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_claims.runs import values
from pytest_claims.runs.calls import Job
from pytest_claims.runs.errors import CorruptEntryError
from pytest_claims.runs.runs import Run, Runs
from pytest_claims.setups.fields import changed, get_settings, is_setup

MAX_RUN_COUNT = 100_000
__tracebackhide__ = True


class Configuration(NamedTuple):
    """`key` is the tuple of the axes' values, or the value itself if there is one axis."""

    key: Any
    setup: Any
    replicate_count: int


def require_runnable(setup: Any) -> None:
    if not (is_setup(setup) and hasattr(setup, "run")):
        raise TypeError(
            f"the set-up must be a dataclass with a method run(rng), not {setup!r:.200}"
        )


def to_counts(name: str, counts: Any) -> tuple[int, ...]:
    counts = np.ravel(counts).tolist()
    if not counts or not all(count >= 1 and count % 1 == 0 for count in counts):
        raise ValueError(f"{name} must hold positive integers, not {counts}")
    return tuple(map(int, counts))


def to_axis_value(value: Any) -> Any:
    """The values of an axis become the keys of its results, so a list becomes a tuple."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return tuple(map(to_axis_value, value))
    if not isinstance(value, Hashable):
        raise TypeError(
            f"an axis holds {value!r:.80}, which is not hashable; use a tuple or a name"
        )
    return value.item() if isinstance(value, np.generic) else value


def require_run_count(replicates: object, run_count: int) -> None:
    if run_count > MAX_RUN_COUNT:
        raise ValueError(f"replicates={replicates} makes more than {MAX_RUN_COUNT:,} runs")


@dataclass(frozen=True)
class Grid:
    """A set-up at every combination of the values of its axes.

    Attributes:
        setup: A dataclass with a method `run(rng)`.
        axes: The values of each field that varies. Fields of nested set-ups count too.
        replicates: The number of runs of each configuration.
    """

    setup: Any
    axes: Mapping[str, Sequence[Any]]
    replicates: int = 8

    def __post_init__(self) -> None:
        require_runnable(self.setup)
        if not (isinstance(self.axes, Mapping) and self.axes):
            raise TypeError(f"axes must map field names to their values, not {self.axes!r}")
        axes = {}
        for name, axis in self.axes.items():
            if isinstance(axis, str) or not np.iterable(axis):
                raise TypeError(f"axes[{name!r}] must be a list of values, not {axis!r}")
            axes[name] = tuple(map(to_axis_value, axis))
            if not 0 < len(axes[name]) == len(set(axes[name])):
                raise ValueError(f"axes[{name!r}] must hold distinct values, not {axis!r}")
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "replicates", to_counts("replicates", self.replicates)[0])
        require_run_count(self.replicates, self.replicates * prod(map(len, axes.values())))
        # An invalid value is refused before any run starts.
        for name, axis in axes.items():
            for value in axis:
                changed(self.setup, **{name: value})

    def list_configurations(self) -> list[Configuration]:
        return [
            Configuration(
                combination if len(combination) > 1 else combination[0],
                changed(self.setup, **dict(zip(self.axes, combination, strict=True))),
                self.replicates,
            )
            for combination in product(*self.axes.values())
        ]


@dataclass(frozen=True)
class Sweep:
    """A grid whose only axis is the sample size m.

    Attributes:
        run: A dataclass with a field `m` and a method `run(rng)`.
        m: The sample sizes.
        replicates: The number of runs by m. A size that is not listed has that of the nearest one.
            A sequence counts from the largest m down, and its last entry holds for the rest.
        fit_from: The smallest m for a fit over a part of the sizes.
    """

    run: Any
    m: tuple[int, ...]
    replicates: Any = (8,)
    fit_from: int = 0

    def __post_init__(self) -> None:
        require_runnable(self.run)
        if not hasattr(self.run, "m"):
            raise TypeError(
                f"a Sweep varies the field m, which {type(self.run).__name__} does not have; to "
                "vary another field, use Grid(setup, {'field': values})"
            )
        counts = self.replicates
        if isinstance(counts, Mapping):
            parts = (to_counts("replicates", list(part)) for part in (counts, counts.values()))
            counts = dict(zip(*parts, strict=True))
        else:
            counts = to_counts("replicates", counts)
        object.__setattr__(self, "m", to_counts("m", self.m))
        object.__setattr__(self, "replicates", counts)
        require_run_count(self.replicates, sum(self.count_replicates().values()))
        replace(self.run, m=max(self.m))  # A size that cannot work is refused before any run.

    @property
    def axes(self) -> dict[str, tuple[int, ...]]:
        return {"m": tuple(sorted(set(self.m)))}

    def count_replicates(self) -> dict[int, int]:
        sizes, counts = self.axes["m"], self.replicates
        if isinstance(counts, tuple):
            counts = dict(zip(reversed(sizes), chain(counts, repeat(counts[-1])), strict=False))
        return {m: counts[min(counts, key=lambda size: abs(log(size / m)))] for m in sizes}

    def list_configurations(self) -> list[Configuration]:
        counts = self.count_replicates()
        return [Configuration(m, replace(self.run, m=m), count) for m, count in counts.items()]


def restore_run(setup: Any, encoded: values.Encoded) -> Any:
    """Return what `run` returned, or what the set-up's `restore` builds from that dict."""
    if hasattr(setup, "restore"):
        return setup.restore(values.LazyMapping(encoded))
    return values.decode(encoded)


def apply_measure(measure: Callable[[Any], Any], setup: Any, run: values.Encoded, rng: Any) -> Any:
    result = measure(restore_run(setup, run))
    return list(result) if type(result) is tuple else result


class SweepResult:
    """The runs of a sweep or a grid, by configuration."""

    def __init__(self, runs: Runs, axes: Mapping[str, Any], configurations: list[Configuration]):
        self.runs, self.axes, self.configurations = runs, dict(axes), configurations
        settings = [get_settings(configuration.setup) for configuration in configurations]
        self.is_serial = any(fields.get("device", "cpu") != "cpu" for fields in settings)
        # Larger samples take fewer epochs, so the duration grows more slowly than m.
        costs = [fields.get("m", 0) ** 0.75 for fields in settings]
        self.jobs = runs.create_jobs(
            [
                (Run(setup.run, cost=cost), range(replicate_count * runs.effort))
                for (_, setup, replicate_count), cost in zip(configurations, costs, strict=True)
            ]
        )
        runs.execute(self.jobs, is_serial=self.is_serial, is_sample=True)

    @property
    def sizes(self) -> list[int]:
        """The distinct sample sizes."""
        return sorted({configuration.setup.m for configuration in self.configurations})

    def at(self, key: Any) -> list[Any]:
        """Return the runs at `key`: a sample size, or a grid's tuple of axis values."""
        keys = [configuration.key for configuration in self.configurations]
        if key not in keys:
            raise KeyError(f"there are no runs at {key!r}; the keys are {keys}")
        index = keys.index(key)
        (encoded_runs,) = self.runs.read_values([self.jobs[index]], is_serial=self.is_serial)
        return [restore_run(self.configurations[index].setup, run) for run in encoded_runs]

    def of(self, measure: Callable[[Any], Any]) -> dict[Any, Any]:
        """Return {key: the values of `measure(run)` for its runs}, computed as the runs are."""
        results = zip(self.configurations, self.compute_measure(measure), strict=True)
        return {configuration.key: values.stack(result) for configuration, result in results}

    def each(self, measure: Callable[[Any], Any]) -> Any:
        """Return the values of `measure(run)` for all runs, in one array."""
        return values.stack([value for group in self.compute_measure(measure) for value in group])

    def to_table(self, **measures: Callable[[Any], Any]) -> dict[str, Any]:
        """Return a row for each run, in columns: the axes, `replicate`, and each of `measures`."""
        if clashes := measures.keys() & {*self.axes, "replicate"}:
            raise ValueError(f"the measure {clashes.pop()!r} has the name of another column")
        rows = [
            (*(key if len(self.axes) > 1 else [key]), replicate)
            for (key, _, _), job in zip(self.configurations, self.jobs, strict=True)
            for replicate in job.batch.seed_indices
        ]
        columns = zip([*self.axes, "replicate"], zip(*rows, strict=True), strict=True)
        table = {name: to_column(column) for name, column in columns}
        return table | {name: self.each(measure) for name, measure in measures.items()}

    def compute_measure(self, measure: Callable[[Any], Any]) -> list[list[values.Encoded]]:
        try:
            jobs = self.create_measure_jobs(measure)
            return self.runs.load_values(jobs, is_serial=self.is_serial, is_sample=False)
        except CorruptEntryError:
            self.runs.repair(self.jobs, is_serial=self.is_serial)
            jobs = self.create_measure_jobs(measure)
            return self.runs.load_values(jobs, is_serial=self.is_serial, is_sample=False)

    def create_measure_jobs(self, measure: Callable[[Any], Any]) -> list[Job]:
        calls = self.runs.create_calls(
            [Run(apply_measure, (measure, setup)) for _, setup, _ in self.configurations]
        )
        measure_jobs = []
        for call, job in zip(calls, self.jobs, strict=True):
            draws = job.list_draws()
            inputs, versions = [d.value for d in draws], [d.created_at for d in draws]
            batch = job.batch._replace(stream=("measure", job.batch.stream), inputs=inputs)
            measure_jobs.append(Job(call, batch, job.cost, versions, job.is_storable))
        return measure_jobs


def to_column(cells: Sequence[Any]) -> np.ndarray:
    is_numeric = all(isinstance(cell, int | float) for cell in cells)
    return np.array(cells) if is_numeric else np.fromiter(cells, object, len(cells))


def run_sweep(runs: Runs, data_directory: Path, sweep: Sweep | Grid) -> SweepResult:
    """Compute, or find in the cache, every run of `sweep`.

    A set-up's `on_device(probe)` and `prepare(data_directory)`, if it has them, first return it
    ready to run. `probe(test, argument)` returns whether `test(argument)` holds on a worker.
    """
    if not isinstance(sweep, Sweep | Grid):
        raise TypeError(f"sweep takes a Sweep or a Grid, not a {type(sweep).__name__}")
    probe = cache(runs.executor.probe)
    configurations = []
    for key, setup, replicate_count in sweep.list_configurations():
        setup = setup.on_device(probe) if hasattr(setup, "on_device") else setup
        try:
            setup = setup.prepare(data_directory) if hasattr(setup, "prepare") else setup
        except Exception as error:
            error.add_note("--claims-data names the directory of the data sets.")
            raise
        configurations.append(Configuration(key, setup, replicate_count))
    return SweepResult(runs, sweep.axes, configurations)
