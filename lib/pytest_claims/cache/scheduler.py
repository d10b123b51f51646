"""Divides the missing draws of a request into batches, the most expensive first."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from math import ceil

from pytest_claims.runs.calls import Draw, Job

# Long enough to hide the cost of a message, and short enough to lose to an interruption.
BATCH_SECONDS = 0.5
# For a job whose duration is only estimated from another job.
MAX_FIRST_BATCH_SIZE = 8


class Scheduler:
    def __init__(self, jobs: Iterable[Job], worker_count: int) -> None:
        self.worker_count = worker_count
        self.pending: dict[Job, deque[int]] = {}
        self.pending_count = 0
        self.seconds_per_draw: dict[Job, float] = {}
        self.latest_seconds = BATCH_SECONDS
        for job in sorted(jobs, key=lambda job: -job.cost):
            self.set_pending(job, job.list_missing())

    def set_pending(self, job: Job, positions: Sequence[int]) -> None:
        self.pending_count += len(positions) - len(self.pending.get(job, ()))
        self.pending[job] = deque(positions)
        if not positions:
            del self.pending[job]

    def pop_batch(self, can_start: Callable[[Job], bool]) -> tuple[Job, list[int]] | None:
        """Remove the next draws from the queue. `can_start` may change a job's pending draws."""
        job = next(iter(self.pending), None)
        if job and not can_start(job):
            job = next(filter(can_start, list(self.pending)), None)
        if job is None:
            return None
        seconds = max(self.seconds_per_draw.get(job, self.latest_seconds), 1e-6)
        size = min(int(BATCH_SECONDS / seconds), ceil(self.pending_count / self.worker_count))
        if job not in self.seconds_per_draw:
            size = min(size, MAX_FIRST_BATCH_SIZE)
        queue = self.pending[job]
        positions = [queue.popleft() for _ in range(min(size, len(queue)) or 1)]
        self.pending_count -= len(positions)
        if not queue:
            del self.pending[job]
        return job, positions

    def record(self, job: Job, positions: Sequence[int], draws: Sequence[Draw]) -> None:
        job.draws.update(zip(positions, draws, strict=True))
        self.latest_seconds = sum(draw.seconds for draw in draws) / len(draws)
        self.seconds_per_draw[job] = self.latest_seconds
