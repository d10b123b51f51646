"""Draws beside joblib.Parallel: three requests in a new process, on two cores."""

import subprocess
import sys

import pytest

WORKLOADS = {
    "1 GB argument": """
count, args = 40, (np.ones(125_000_000),)
def run(data, rng):
    return data[rng.integers(len(data))] * rng.normal()
""",
    "300,000 pairs": """
count, args = 40, ([(index, index / 7) for index in range(300_000)],)
def run(pairs, rng):
    return pairs[rng.integers(len(pairs))][1] * rng.normal()
""",
    "declared torch trainings": """
count, args = 40, ()
@declare
def run(rng):
    import torch
    x = torch.tensor(rng.normal(size=(256, 20))).float()
    model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(100):
        optimizer.zero_grad()
        (loss := (model(x) - x[:, :1]).square().mean()).backward()
        optimizer.step()
    return loss.item()
""",
    "trivial draws": """
count, args = 50_000, ()
def run(rng):
    return rng.normal()
""",
}
DECLARATIONS = {"ours": "from pytest_claims import cacheable as declare"}
DECLARATIONS["baseline"] = "declare = lambda function: function"
DRIVERS = {
    "ours": """
from tempfile import mkdtemp
from pytest_claims import Session
with Session(cache=mkdtemp(dir="."), jobs=2) as session:
    for group in range(3):
        session.runs.draws(count, run, *args, group=group)
""",
    "baseline": """
from joblib import Parallel, delayed
def run_seeded(seed, *args):
    return run(*args, np.random.default_rng(seed))
for group in range(3):
    Parallel(2)(delayed(run_seeded)(group * count + index, *args) for index in range(count))
""",
}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_three_requests(benchmark, workload, driver, tmp_path):
    script = tmp_path / "script.py"
    parts = "import numpy as np", DECLARATIONS[driver], WORKLOADS[workload], DRIVERS[driver]
    script.write_text("\n".join(parts))
    benchmark.group, benchmark.name = workload, driver
    command = [sys.executable, script]
    benchmark.pedantic(subprocess.check_call, (command,), {"cwd": tmp_path}, rounds=3)
