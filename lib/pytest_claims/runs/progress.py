"""The progress of a claim's draws: a bar on a terminal, and plain lines anywhere else."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any, TextIO
from uuid import uuid4

from pytest_claims.runs.calls import Job

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {unit}"
BAR_INTERVAL_SECONDS = 1.0
LINE_INTERVAL_SECONDS = 10.0
SLOW_REQUEST_SECONDS = 30.0


@contextmanager
def forward_status(file: Path) -> Iterator[None]:
    """Write what runs log to the logger `run_status` into the file that the progress line reads."""
    logger = logging.getLogger("run_status")
    logger.setLevel(logging.INFO)
    name = file if file.parent.is_dir() else os.devnull  # A cluster's machine may lack it.
    with closing(logging.FileHandler(name, "w", "utf-8", delay=True)) as handler:
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


class Progress:
    """Counts the draws of all requests so far. The time left is that of the current request."""

    def __init__(
        self, label: str, stream: TextIO, printed_messages: set[str], *, is_silent: bool = False
    ) -> None:
        self.label, self.stream, self.printed_messages = label, stream, printed_messages
        self.earlier_draw_count, self.is_silent = 0, is_silent
        self.start_time = self.print_time = time.monotonic()
        self.jobs: Sequence[Job] = ()
        self.bar: Any = None
        self.status_file = Path(gettempdir(), f"claims-{uuid4().hex}.log")
        # Printed once, if the current request is estimated to be slow.
        self.slow_request_hint = ""

    def print_message(self, message: str, key: str = "") -> None:
        """Print a line, unless this session has printed it, or another with the same `key`."""
        line = f"{self.label}: {message}"
        if (key or line) not in self.printed_messages:
            self.printed_messages.add(key or line)
            print(f"\n{line}", file=self.stream, flush=True)

    @contextmanager
    def track(self, jobs: Sequence[Job]) -> Iterator[None]:
        self.jobs, self.request_time = jobs, time.monotonic()
        self.initial_cost = self.sum_costs()[0]
        self.finished_cost = self.estimated_seconds = 0.0
        finished = threading.Event()
        # A thread, since a single draw may occupy this one for an hour.
        thread = threading.Thread(target=self.update_until, args=[finished], daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            with suppress(OSError):
                self.status_file.unlink()
            self.earlier_draw_count += sum(len(job.draws) for job in jobs)
            self.jobs, self.slow_request_hint = (), ""
            if self.bar is not None:
                self.bar.close()
                self.bar = None

    def sum_costs(self) -> tuple[float, float]:
        """Return the cost of the finished draws, and that of all draws."""
        finished = sum((job.cost or 1) * len(job.draws) for job in self.jobs)
        return finished, sum((job.cost or 1) * len(job.batch.seed_indices) for job in self.jobs)

    def update_until(self, finished: threading.Event) -> None:
        while not (
            finished.wait(min(BAR_INTERVAL_SECONDS, LINE_INTERVAL_SECONDS)) or self.is_silent
        ):
            self.update()

    def update(self) -> None:
        elapsed = (now := time.monotonic()) - self.request_time
        finished, total = (cost - self.initial_cost for cost in self.sum_costs())
        # Only when a draw ends: otherwise the time left would rise while a long one runs.
        if finished > self.finished_cost:
            self.finished_cost, self.estimated_seconds = finished, elapsed * total / finished
        # An estimate from the first seconds would be dominated by imports.
        is_estimable = elapsed > SLOW_REQUEST_SECONDS / 6
        estimate = max(elapsed, self.estimated_seconds) if is_estimable else elapsed
        if self.slow_request_hint and estimate > SLOW_REQUEST_SECONDS:
            self.print_message(self.slow_request_hint, key="declaration hint")
        line_interval = max(LINE_INTERVAL_SECONDS, (now - self.start_time) / 10)
        if self.stream.isatty() or now - self.print_time > line_interval:
            self.print_time = now
            self.show(finished, total, elapsed)

    def show(self, finished: float, total: float, elapsed: float) -> None:
        from tqdm import tqdm

        counts = [(len(job.draws), len(job.batch.seed_indices)) for job in self.jobs]
        done, requested = (self.earlier_draw_count + sum(c) for c in zip(*counts, strict=True))
        status = f"{done:,}/{requested:,} runs after {tqdm.format_interval(elapsed)}"
        if self.estimated_seconds > elapsed:
            status += f", {tqdm.format_interval(self.estimated_seconds - elapsed)} left"
        with suppress(OSError, IndexError):
            status += f"; {self.status_file.read_text('utf-8', 'replace').splitlines()[-1]}"
        if not self.stream.isatty():
            print(f"\n{self.label}: {status}", end=" ", file=self.stream, flush=True)
            return
        if self.bar is None:
            print(file=self.stream)
            self.bar = tqdm(desc=self.label, bar_format=BAR_FORMAT, file=self.stream, leave=False)
        self.bar.n, self.bar.total, self.bar.unit = min(finished, total), total, status
        self.bar.refresh()
