"""Three costly measures on the quick sweep: on the workers, from the cache, and in a plain loop."""

import pytest

from pytest_claims import Session, cacheable
from unifconv import measures
from unifconv_fixtures.experiments import QUICK_MNIST

cacheable(__name__)


def compute_gradient_norm(run):
    import torch

    module = run.module()
    outputs = module(torch.tensor(run.inputs))
    torch.nn.functional.cross_entropy(outputs, torch.tensor(run.labels)).backward()
    return sum(parameter.grad.square().sum() for parameter in module.parameters()).sqrt()


def compute_jacobian_norm(run):
    import torch

    module, x = run.module(), torch.tensor(run.test_inputs[:200])
    return torch.func.vmap(torch.func.jacrev(module))(x).norm(dim=(1, 2)).mean()


COSTLY_MEASURES = compute_gradient_norm, compute_jacobian_norm, measures.flatness


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with Session(cache=tmp_path_factory.mktemp("runs")) as session:
        yield session.sweep(QUICK_MNIST)


@pytest.mark.benchmark(group="measures")
@pytest.mark.parametrize("method", ["cold", "warm", "baseline"])
def test_costly_measures(benchmark, trained, method):
    def compute_serially(measure):
        return [measure(run) for m in trained.sizes for run in trained.at(m)]

    compute = compute_serially if method == "baseline" else trained.of
    benchmark.pedantic(lambda: [*map(compute, COSTLY_MEASURES)], rounds=1)
