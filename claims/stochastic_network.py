"""A stochastic network that minimizes its own PAC-Bayes bound, after Dziugaite and Roy (2017)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pytest_claims import cacheable
from unifconv.evaluation.pacbayes import invert_kl
from unifconv.problems.mnist import Mnist

cacheable(__name__)

# Half of it is spent on the sampled training error, and half on the PAC-Bayes bound.
DELTA = 0.05
BATCH_SIZE = 256
# The cross-entropy is several times as large as the error for which it stands.
LOSS_WEIGHT = 0.3


@dataclass(frozen=True, kw_only=True)
class StochasticNetwork(Mnist):
    """Independent Gaussian weights. The prior is centred on the initialization."""

    prior_spread: float = 0.04
    step_count: int = 2000
    kl_weight: float = 1.0

    def run(self, rng):
        import torch

        data = self.load_data()
        indices, labels = self.draw_sample(data, rng)
        x, y = torch.tensor(data.to_floats(data.train_inputs[indices])), torch.tensor(labels)
        sizes = [x.shape[1], *[self.width] * self.depth, len(data.classes)]
        priors = [self.prior_spread * torch.randn(shape) for shape in pairwise(sizes)]
        # Each weight's shift from the prior, and the logarithm of its spread over the prior's.
        shifts, log_ratios = ([torch.zeros_like(w).requires_grad_() for w in priors] for _ in "ab")

        def sample_outputs(points):
            """Each point gets weights of its own, by drawing the sums that they would give."""
            for index, layer in enumerate(zip(priors, shifts, log_ratios, strict=True)):
                prior, shift, log_ratio = layer
                points = points.relu() if index else points
                variances = points.square() @ (2 * log_ratio).exp() + 1e-12
                noise = variances.sqrt() * torch.randn_like(variances)
                points = points @ (prior + self.prior_spread * shift) + self.prior_spread * noise
            return points

        def compute_divergence():
            layers = zip(shifts, log_ratios, strict=True)
            return sum((s.square() + (2 * r).exp() - 1 - 2 * r).sum() for s, r in layers) / 2

        optimizer = torch.optim.Adam([*shifts, *log_ratios], 0.03)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.step_count)
        for batch in torch.randint(self.m, (self.step_count, BATCH_SIZE)):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(sample_outputs(x[batch]), y[batch])
            (LOSS_WEIGHT * loss + self.kl_weight * compute_divergence() / self.m).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            divergence = float(compute_divergence())
            train_error = np.mean(sample_outputs(x).argmax(1).numpy() != labels)
            test_outputs = sample_outputs(torch.tensor(data.to_floats(data.test_inputs)))
        return {
            "bound": compute_pac_bayes_bound(train_error, divergence, self.m),
            "test_error": np.mean(test_outputs.argmax(1).numpy() != data.test_labels),
        }

    def restore(self, arrays):
        return arrays


def compute_pac_bayes_bound(sampled_error, divergence, m):
    """Chernoff's limit on the training error, and then Maurer's form of the bound on the risk."""
    train_error = invert_kl(sampled_error, np.log(2 / DELTA) / m)[1]
    return float(invert_kl(train_error, (divergence + np.log(4 * m**0.5 / DELTA)) / m)[1])
