import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from pytest_claims import Session

HEADER = """\
import os, time
from dataclasses import dataclass
from pathlib import Path
import numpy as np
import pytest
from pytest_claims import *

@dataclass(frozen=True)
class Coin:
    centre: float = 0.0
    size: int = 10

    def draw(self, rng):
        return rng.normal(self.centre, 0.1)

coin = experiment(quick=Coin())
"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture
def session(tmp_path):
    with Session(cache=tmp_path / "cache", jobs=2) as session:
        yield session


class Project:
    """A user's project with a cache of its own, in which pytest runs as a separate process."""

    def __init__(self, path):
        self.path = path
        self.cache, self.report_file = path / "cache", path / "report.json"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        self.environment |= {"COLUMNS": "80", "PYTHONDONTWRITEBYTECODE": "1"}
        self.environment["PYTHONIOENCODING"] = "utf-8"  # On Windows, a pipe would get cp1252.

    def write(self, body, name="test_claims.py", header=HEADER):
        (self.path / name).write_text(header + textwrap.dedent(body), encoding="utf-8")

    def build_command(self, *args, jobs=1):
        options = [f"--claims-cache={self.cache}", f"--claims-json={self.report_file}"]
        return [sys.executable, "-m", "pytest", *options, f"--claims-jobs={jobs}", *map(str, args)]

    def start(self, *args, jobs=1, **keywords):
        return subprocess.Popen(
            self.build_command(*args, jobs=jobs), cwd=self.path, env=self.environment,
            encoding="utf-8", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **keywords,
        )  # fmt: skip

    def run(self, *args, code=0, **keywords):
        """Run pytest, require the exit status `code`, and return the output."""
        __tracebackhide__ = True
        process = self.start(*args, **keywords)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == code, output
        return output

    @property
    def report(self):
        text = self.report_file.read_text(encoding="utf-8")
        return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} in the report"))

    @property
    def results(self):
        return {result["id"]: result for result in self.report["results"]}

    @property
    def estimates(self):
        return {
            id: [c["estimate"] for c in result["checks"]] for id, result in self.results.items()
        }


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
