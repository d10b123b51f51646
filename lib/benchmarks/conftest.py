import os

import pytest
import torch
from threadpoolctl import threadpool_limits

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


@pytest.fixture(autouse=True)
def limit_threads():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
