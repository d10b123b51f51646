from io import StringIO
from types import SimpleNamespace

import pytest

from pytest_claims.runs import progress


class Terminal(StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream_class", [StringIO, Terminal])
def test_the_time_left_falls_while_a_long_draw_runs(monkeypatch, stream_class):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    batch = SimpleNamespace(seed_indices=[0])
    short, long = (SimpleNamespace(cost=cost, draws={}, batch=batch) for cost in (1, 4))
    stream = stream_class()
    display = progress.Progress("a.claim", stream, set())

    def read_status(minutes):
        clock.seconds = 60 * minutes
        display.update()
        return stream.getvalue().splitlines()[-1].strip()

    with display.track([short, long]):
        assert read_status(5).endswith("0/2 runs after 05:00")
        short.draws[0] = "finished"
        assert read_status(10).endswith("1/2 runs after 10:00, 40:00 left")
        assert read_status(45).endswith("1/2 runs after 45:00, 05:00 left")
        assert read_status(55).endswith("1/2 runs after 55:00")
