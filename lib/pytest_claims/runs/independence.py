"""Refuses evidence in which one draw is counted as many."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pytest_claims.runs.calls import Draw, Job
from pytest_claims.runs.errors import DependentDrawsError
from pytest_claims.runs.values import Encoded
from pytest_claims.stats.measurements import INDEPENDENT_POINTS, Measurement
from pytest_claims.stats.variance import do_groups_differ

USE_RNG = "take all randomness from the `rng` argument"
__tracebackhide__ = True


def contains_array(value: Encoded) -> bool:
    if type(value) is not tuple:
        return hasattr(value, "load")
    return bool(value[3]) if value[0] == "array" else any(map(contains_array, value[1].values()))


class DrawRegistry:
    """The draws of one look. Requests for the same call in different groups count as one."""

    def __init__(self, *, allow_fixed_seed: bool = False) -> None:
        self.allow_fixed_seed, self.has_fixed_seed = allow_fixed_seed, False
        self.draws_by_call: defaultdict[str, dict[object, Draw]] = defaultdict(dict)
        self.largest_request = 0
        # By number of draws: the calls that ignore their seeds, and those that return arrays.
        self.constant_calls: dict[int, str] = {}
        self.array_calls: dict[int, str] = {}

    def register(self, jobs: Sequence[Job]) -> None:
        request_size = 0
        for job in jobs:
            draws, count = self.draws_by_call[job.call.digest], len(job.draws)
            stream, indices = job.batch.stream, job.batch.seed_indices
            draws.update({(stream, indices[i]): draw for i, draw in job.draws.items()})
            if self.is_random(job.call.name, list(draws.values())):
                request_size += count
                self.largest_request = max(self.largest_request, len(draws))
            else:
                request_size += 1
                self.constant_calls[count] = job.call.name
        for job in jobs:
            if contains_array(job.draws[0].value):
                self.array_calls[request_size] = job.call.name
        self.largest_request = max(self.largest_request, request_size)

    def is_random(self, name: str, draws: Sequence[Draw]) -> bool:
        """Return whether the draws depend on their seeds. Raise if they share other randomness."""
        reseeds = {draw.reseeds for draw in draws}
        if len(draws) > 1 and (fixed_seeds := set.intersection(*map(set, reseeds))):
            if not self.allow_fixed_seed:
                raise DependentDrawsError(
                    f"the draws of {name} are copies: each sets a fixed seed, {min(fixed_seeds)}. "
                    "Remove that call, since the global generators are seeded for each draw, or "
                    "state @claim(..., allow_fixed_seed=True)"
                )
            self.has_fixed_seed = True
        return len(reseeds) > 1 or any(draw.uses_seed for draw in draws)

    def validate(self, measurement: Measurement) -> None:
        """Require that no sample of `measurement` has more values than there are draws."""
        if not self.largest_request:
            return
        for sample in measurement.samples:
            size = len(sample)
            is_constant = size > 1 and (size > self.largest_request or not np.ptp(sample))
            if is_constant and size in self.constant_calls:
                raise DependentDrawsError(
                    f"the {size} draws of {self.constant_calls[size]} count as one, since it "
                    f"ignores its seed; {USE_RNG}"
                )
            if size > self.largest_request:
                raise DependentDrawsError(
                    f"a sample has {size:,} values, but the largest request has only "
                    f"{self.largest_request:,} independent draws. Reduce each draw to one value, "
                    f"raise the count of runs.draws, or state assume={INDEPENDENT_POINTS!r}"
                )
            # A larger request elsewhere in the claim must not cover the points of a smaller one.
            for count, name in self.array_calls.items():
                has_blocks = 1 < count < size and size % count == 0
                if has_blocks and do_groups_differ([sample], np.split(sample, count)):
                    raise DependentDrawsError(
                        f"a sample of {size:,} values consists of {count} blocks that differ, like "
                        f"the points of the {count} draws of {name}; reduce each draw to one value"
                    )
