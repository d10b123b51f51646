"""Progress of a batch of runs: a bar on a terminal, and plain lines anywhere else."""

import time
from typing import Any, TextIO

from tqdm import tqdm

BAR = "{desc} {percentage:3.0f}%|{bar}| {unit}, {remaining} left"
LINE = "{desc}: {unit} after {elapsed}, {remaining} left"
SECONDS_BETWEEN_LINES = 10


class Progress:
    """Time left is estimated from the runs' costs. Those under 1 are taken to be short."""

    def __init__(self, label: str, costs: dict[str, float], stream: TextIO) -> None:
        self.label, self.stream = label, stream
        self.costs = {key: cost or 1.0 for key, cost in costs.items()}
        self.finished: list[float] = []
        self.started = self.printed = time.monotonic()
        self.bar: Any = None
        if max(costs.values()) >= 1:
            self.show()

    def advance(self, key: str) -> None:
        self.finished.append(self.costs[key])
        if self.bar is not None:
            self.show()

    def tick(self) -> None:
        """Give a sign of life, also while a long run is under way."""
        quiet = time.monotonic() - self.printed
        if quiet > (
            1
            if self.bar is not None
            else max(SECONDS_BETWEEN_LINES, (self.printed - self.started) / 10)
        ):
            self.show()

    def show(self) -> None:
        done, total = sum(self.finished), sum(self.costs.values())
        count = f"{len(self.finished)}/{len(self.costs)} runs"
        self.printed = time.monotonic()
        if not self.stream.isatty():
            elapsed = self.printed - self.started
            line = tqdm.format_meter(
                done, total, elapsed, prefix=self.label, unit=count, bar_format=LINE
            )
            print(f"\n{line}", end=" ", file=self.stream, flush=True)
            return
        if self.bar is None:
            print(file=self.stream)
            self.bar = tqdm(
                desc=self.label, total=total, unit=count, bar_format=BAR, file=self.stream,
                leave=False, smoothing=0,
            )  # fmt: skip
        self.bar.n, self.bar.unit = min(done, total), count
        self.bar.refresh()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
