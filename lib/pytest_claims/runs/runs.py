"""The `runs` fixture: independent, seeded executions of a function."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from pytest_claims.runs import values
from pytest_claims.runs.calls import Batch, Call, Job
from pytest_claims.runs.errors import CorruptEntryError, DependentDrawsError
from pytest_claims.runs.examples import Examples, measure_examples
from pytest_claims.runs.executor import Executor
from pytest_claims.runs.independence import DrawRegistry
from pytest_claims.runs.seeding import SeedHasher
from pytest_claims.setups.tracking import FieldUsage, merge_usage, track_fields
from pytest_claims.verification.verify import Verify

MAX_DRAW_COUNT = 10**7
__tracebackhide__ = True


@dataclass(frozen=True)
class Run:
    """The call `function(*args, rng)`. Runs that differ in anything get independent generators.

    Attributes:
        replicate: The number that distinguishes repetitions of the same call.
        cost: Any number that is proportional to the duration of the run.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    replicate: int = 0
    cost: float = 0.0


class Runs:
    def __init__(
        self,
        executor: Executor,
        verify: Verify,
        seed: int,
        label: str,
        *,
        allow_fixed_seed: bool = False,
        allow_modified: Collection[str] = (),
    ) -> None:
        self.executor, self.verify, self.seed = executor, verify, seed
        self.allow_fixed_seed, self.allow_modified = allow_fixed_seed, allow_modified
        self.progress = executor.create_progress(label)
        self.usage: FieldUsage = {}
        self.used_indices: defaultdict[object, set[object]] = defaultdict(set)
        self.cached_indices: defaultdict[object, set[object]] = defaultdict(set)
        self.start_look()

    def start_look(self) -> None:
        if self.verify.look > 1:
            count = self.counts["used"]
            self.progress.print_message(
                f"undecided after {count:,} runs; look {self.verify.look} adds about {count:,} more"
            )
        self.registry = DrawRegistry(allow_fixed_seed=self.allow_fixed_seed)
        self.verify.validate_measurement = self.registry.validate
        self.digests_by_name: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def effort(self) -> int:
        """1, then 2, 4 and so on while the claim is undecided. Multiply replicates by it."""
        return self.verify.effort

    def draws(
        self, count: int, function: Callable[..., Any], *args: Any, group: Hashable = None
    ) -> Any:
        """Return independent results of `function(*args, rng)`, stacked along a first axis.

        Args:
            count: The number of draws in the first look. It is multiplied by `effort`.
            function: The run. Its last argument is a NumPy generator.
            *args: Its other arguments.
            group: The same call gives the same draws; another `group` gives independent ones.
        """
        if not 1 <= count <= MAX_DRAW_COUNT or count != int(count):
            raise ValueError(f"count must be an integer from 1 to {MAX_DRAW_COUNT:,}, not {count}")
        seed_indices = [("draw", index) for index in range(int(count) * self.effort)]
        jobs = self.create_jobs([(Run(function, args), seed_indices)], group)
        return values.stack(self.load_values(jobs)[0])

    def once(self, function: Callable[..., Any], *args: Any, group: Hashable = None) -> Any:
        """Return one result of `function(*args, rng)`. `group` is as in `draws`."""
        jobs = self.create_jobs([(Run(function, args), [0])], group)
        return values.decode(self.load_values(jobs)[0][0])

    def examples(
        self, count: int, strategy: Callable[[], Any], measure: Callable[[Any], dict[str, Any]]
    ) -> Examples:
        """Evaluate `measure` on about `count` inputs that Hypothesis draws from `strategy()`."""
        run = Run(measure_examples, (ceil(count / 2), strategy, measure))
        (halves,) = self.load_values(self.create_jobs([(run, [0, 1])]), is_sample=False)
        return Examples.concatenate([values.decode(half) for half in halves])

    def compute(self, runs: Sequence[Run], *, is_serial: bool = False) -> list[Any]:
        """Return the results of `runs` in order. With `is_serial`, one runs at a time."""
        jobs = self.create_jobs([(run, [int(run.replicate)]) for run in runs])
        jobs_by_stream: defaultdict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            jobs_by_stream[job.batch.stream].append(job)
        merged_jobs = []
        for stream, replicate_jobs in jobs_by_stream.items():
            replicates = [job.batch.seed_indices[0] for job in replicate_jobs]
            if len(set(replicates)) < len(replicates):
                raise DependentDrawsError("a run is listed twice; give each its own `replicate`")
            first = replicate_jobs[0]
            merged_jobs.append(Job(first.call, Batch(stream, replicates), first.cost))
        results = self.load_values(merged_jobs, is_serial=is_serial)
        remaining = dict(zip(jobs_by_stream, map(iter, results), strict=True))
        return [values.decode(next(remaining[job.batch.stream])) for job in jobs]

    def create_calls(self, runs: Sequence[Run]) -> list[Call]:
        with track_fields({}):
            calls = [Call(run.function, tuple(run.args)) for run in runs]
            return self.executor.prepare_calls(calls, self.allow_modified)

    def create_jobs(
        self, requests: Sequence[tuple[Run, Sequence[object]]], group: Hashable = None
    ) -> list[Job]:
        """Create a job from each run and its seed indices."""
        jobs, names = [], {}
        calls = self.create_calls([run for run, _ in requests])
        with track_fields({}):
            group_name = "" if group is None else SeedHasher().hash(group)
            for (run, seed_indices), call in zip(requests, calls, strict=True):
                if (digest := call.digest) not in names:
                    names[digest] = SeedHasher().hash((run.function, *run.args))
                # Two different calls with one name must not share their randomness.
                digests = self.digests_by_name[names[digest]]
                if digest not in digests:
                    digests.append(digest)
                stream = self.seed, f"{names[digest]} {digests.index(digest)}", group_name
                jobs.append(Job(call, Batch(stream, seed_indices), run.cost))
        return jobs

    def execute(self, jobs: Sequence[Job], *, is_serial: bool, is_sample: bool) -> None:
        """Complete the jobs. Unless `is_sample`, their draws are not counted as runs."""
        with track_fields({}):
            self.executor.execute(jobs, self.progress, self.allow_modified, is_serial=is_serial)
        for job in jobs:
            for usage in {id(draw.usage): draw.usage for draw in job.draws.values()}.values():
                merge_usage(self.usage, usage)
            if not job.batch.inputs:
                self.count_draws(job)
        if is_sample:
            self.registry.register(jobs)
            with track_fields({}):
                self.executor.repeat_draw(jobs, self.progress, self.allow_modified)

    def count_draws(self, job: Job) -> None:
        stream, seed_indices, _ = job.batch
        start_time = self.executor.options.start_time
        self.used_indices[stream].update(seed_indices)
        self.cached_indices[stream].update(
            seed_indices[position]
            for position, draw in job.draws.items()
            if draw.created_at < start_time
        )

    @property
    def counts(self) -> dict[str, int]:
        """The number of distinct draws so far, and of those that an earlier session computed."""
        used, cached = self.used_indices.values(), self.cached_indices.values()
        return {"used": sum(map(len, used)), "cached": sum(map(len, cached))}

    def load_values(
        self, jobs: Sequence[Job], *, is_serial: bool = False, is_sample: bool = True
    ) -> list[list[values.Encoded]]:
        """Complete the jobs, and read their results into memory."""
        self.execute(jobs, is_serial=is_serial, is_sample=is_sample)
        return self.read_values(jobs, is_serial=is_serial)

    def read_values(self, jobs: Sequence[Job], *, is_serial: bool) -> list[list[values.Encoded]]:
        try:
            return [[values.load_items(draw.value) for draw in job.list_draws()] for job in jobs]
        except CorruptEntryError:
            self.repair(jobs, is_serial=is_serial)
            return [[values.load_items(draw.value) for draw in job.list_draws()] for job in jobs]

    def repair(self, jobs: Sequence[Job], *, is_serial: bool) -> None:
        """Compute the draws again whose cache entries are damaged or deleted."""
        # Reading a damaged entry deletes it, and with it the draws that were read before.
        for job in (*jobs, *jobs):
            for position, draw in list(job.draws.items()):
                try:
                    values.load_items(draw.value)
                except CorruptEntryError:
                    del job.draws[position]
        self.execute(jobs, is_serial=is_serial, is_sample=False)
