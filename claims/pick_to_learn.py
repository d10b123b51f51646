"""Pick-to-Learn (Paccagnan, Campi and Garatti 2023), with a fixed convolutional first layer.

Everything but the selection is fixed before any image is seen, and training depends on the selected
images alone. The risk is then limited by their number (Campi and Garatti 2023).
"""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from scipy.special import bdtrc, gammaln, xlog1py, xlogy

from pytest_claims import cacheable
from unifconv.problems.mnist import Mnist
from unifconv.training.network import Network, compute_margins
from unifconv.training.sgd import Sgd
from unifconv.training.trainer import select_backend

cacheable(__name__)

# The settings below were chosen from eight that were tried on MNIST. A union bound pays for that.
DELTA = 0.05 / 8
PIXELS = np.arange(28, dtype=np.float32)
ORIENTATION_COUNT, POOLING_WIDTH = 8, 2.0
# A round adds a sixteenth of the selection, within these limits.
MIN_ADDED_COUNT, MAX_ADDED_COUNT = 8, 64


def remove_slant(images):
    """Shift each row of each image sideways, so that its ink has no correlation of x with y."""
    ink = images / images.sum(axis=(1, 2), keepdims=True)

    def average(values):
        return (ink * values).sum(axis=(1, 2), keepdims=True)

    y, x = PIXELS[:, None] - average(PIXELS[:, None]), PIXELS - average(PIXELS)
    sources = np.clip(PIXELS + y * average(x * y) / average(y * y), 0, 26.999)
    left = sources.astype(int)
    first, second = (np.take_along_axis(images, columns, 2) for columns in (left, left + 1))
    return first + (second - first) * (sources % 1)


def extract_features(inputs):
    """Return the strength of the edges of each orientation, pooled around a 7 × 7 grid."""
    dy, dx = np.gradient(remove_slant(inputs.reshape(-1, 28, 28)), axis=(1, 2))
    angles = np.linspace(0, 2 * np.pi, ORIENTATION_COUNT, False, dtype=np.float32)[:, None, None]
    along = np.cos(angles) * dx[:, None] + np.sin(angles) * dy[:, None]
    edges = np.maximum(along - np.cos(angles[1]) * np.hypot(dx, dy)[:, None], 0)
    centres = np.linspace(3.5, 23.5, 7, dtype=np.float32)[:, None]
    pooling = np.exp(-(((PIXELS - centres) / POOLING_WIDTH) ** 2) / 2)
    features = np.sqrt(pooling @ edges @ pooling.T).reshape(len(inputs), -1)
    features -= features.mean(axis=1, keepdims=True)
    return 4 * features / np.linalg.norm(features, axis=1, keepdims=True)


@cache
def load_features(dataset, root):
    data = Mnist(dataset=dataset, root=root).load_data()
    return [
        np.vstack([extract_features(data.to_floats(part)) for part in np.array_split(inputs, 100)])
        for inputs in (data.train_inputs, data.test_inputs)
    ]


def compute_compression_bound(selected_count, m, delta=DELTA):
    """Return the t that solves δ·Pr[Bin(m, t) > k] = t·m·Pr[Bin(m, t) = k], by bisection."""
    k, low, high = selected_count, selected_count / m, 1.0
    log_ways = gammaln(m + 1) - gammaln(k + 1) - gammaln(m - k + 1)
    for _ in range(50):
        t = (low + high) / 2
        mass = np.exp(log_ways + xlogy(k, t) + xlog1py(m - k, -t))
        low, high = (low, t) if delta * bdtrc(k, m, t) > t * m * mass else (t, high)
    return high


@dataclass(frozen=True, kw_only=True)
class PickToLearn(Mnist):
    """Each round trains until the selection reaches `margin`, for `max_passes` epochs at most."""

    max_rounds: int = 10_000
    sgd: Sgd = field(
        default_factory=partial(Sgd, loss="softmax", rate=0.01, margin=2.0, max_passes=100)
    )

    def select_and_train(self, features, labels, seed):
        """Return the network, and the indices of the points that it selected, in order."""
        sizes = [features.shape[1], *[self.width] * self.depth, 10]
        network = Network.from_glorot(sizes, np.random.default_rng(seed), has_biases=True)
        selection = np.empty(0, int)
        for _ in range(self.max_rounds):
            margins = compute_margins(network.compute_outputs(features), labels)
            margins[selection] = np.inf
            if not (mistake_count := np.sum(margins <= 0)):
                break
            count = min(
                np.clip(len(selection) // 16, MIN_ADDED_COUNT, MAX_ADDED_COUNT), mistake_count
            )
            selection = np.r_[selection, np.argsort(margins)[:count]]
            backend = select_backend(network, features[selection], labels[selection], self.sgd)
            for _ in range(self.sgd.max_passes):
                if compute_margins(backend.run_epoch(), labels[selection]).min() > self.sgd.margin:
                    break
            network = backend.get_network()
        return network, selection

    def draw_features(self, rng):
        indices, labels = self.draw_sample(self.load_data(), rng)
        return load_features(self.dataset, self.root)[0][indices], labels

    def run(self, rng):
        network, selection = self.select_and_train(*self.draw_features(rng), rng.integers(2**63))
        test_outputs = network.compute_outputs(load_features(self.dataset, self.root)[1])
        return {
            "bound": compute_compression_bound(len(selection), self.m),
            "test_error": np.mean(test_outputs.argmax(axis=1) != self.load_data().test_labels),
        }

    def compare_with_selection(self, rng):
        """Return how much the weights differ if the learner gets only the points that it chose."""
        (features, labels), seed = self.draw_features(rng), rng.integers(2**63)
        first, selection = self.select_and_train(features, labels, seed)
        kept = np.sort(selection)
        second, _ = self.select_and_train(features[kept], labels[kept], seed)
        return max(np.abs(a - b).max() for a, b in zip(first.weights, second.weights, strict=True))

    def restore(self, arrays):
        return arrays
