"""The training loop that all backends share."""

import logging
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from unifconv.training.network import Network, compute_margins
from unifconv.training.sgd import Sgd

# Before this epoch, the margins have not yet begun their logarithmic growth.
FIRST_FORECAST_EPOCH = 128


class TrainingError(RuntimeError):
    """Training diverged, or never met its stopping rule."""


class Backend(Protocol):
    """One implementation of the SGD steps. It holds the current weights."""

    def run_epoch(self) -> np.ndarray:
        """Step through the sample once. Return each point's outputs from just before its step."""

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray: ...

    def get_network(self) -> Network: ...


@dataclass(frozen=True)
class TrainingResult:
    backend: Backend
    passes: int

    def compute_margins(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return compute_margins(self.backend.compute_outputs(inputs), labels)


def select_backend(initial: Any, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> Backend:
    # Imported here: Numba and PyTorch take seconds to load, and no run needs both.
    is_plain = isinstance(initial, Network) and sgd.is_plain
    if is_plain and sgd.device.startswith("cuda"):
        from unifconv.training.cuda_graph import CudaGraphBackend

        return CudaGraphBackend(initial, inputs, labels, sgd)
    if not (is_plain and sgd.device == "cpu"):
        from unifconv.training.autograd import AutogradBackend, to_module

        module = to_module(initial) if isinstance(initial, Network) else initial
        return AutogradBackend(module, inputs, labels, sgd)
    from unifconv.training.minibatch import MinibatchSgdBackend
    from unifconv.training.online import OnlineSgdBackend

    backend_type = OnlineSgdBackend if sgd.batch == 1 else MinibatchSgdBackend
    return backend_type(initial, inputs, labels, sgd)


def train(initial: Any, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> TrainingResult:
    """Train a copy of a `Network`, or a torch module in place, on inputs and class indices (m,)."""
    backend = select_backend(initial, inputs, labels, sgd)
    levels: list[float] = []
    for epoch in range(1, (sgd.passes or sgd.max_passes) + 1):
        outputs = backend.run_epoch()
        if not np.isfinite(outputs).all():
            raise TrainingError(f"training diverged in epoch {epoch} at rate={sgd.rate}; lower it")
        if epoch == sgd.passes or (
            sgd.passes is None and is_stopping_rule_met(backend, inputs, labels, outputs, sgd)
        ):
            return TrainingResult(backend, epoch)
        if sgd.passes is None and epoch.bit_count() == 1:
            levels.append(sgd.compute_level(outputs, labels))
            report_forecast(levels, epoch, sgd)
    raise TrainingError(
        f"the stopping rule was not met in max_passes={sgd.max_passes} epochs; lower margin or "
        "fraction, or set passes"
    )


def report_forecast(levels: list[float], epoch: int, sgd: Sgd) -> None:
    """Log it if the gain of the last doubling of the epochs is too small to meet the rule."""
    gain = np.diff(levels[-2:]).sum() * np.log2(sgd.max_passes / epoch)
    if epoch >= FIRST_FORECAST_EPOCH and levels[-1] + gain < 1:
        message = "a run may never meet its stopping rule: it is %.0f%% of the way after %d epochs"
        logging.getLogger("run_status").info(message, 100 * max(0, levels[-1]), epoch)


def is_stopping_rule_met(
    backend: Backend, inputs: np.ndarray, labels: np.ndarray, epoch_outputs: np.ndarray, sgd: Sgd
) -> bool:
    """Apply the stopping rule to the current weights.

    The points with the lowest margins during the epoch go first, in growing chunks, so that a
    negative result usually costs a few percent of the sample. The order cannot change the result.
    """
    order = np.argsort(compute_margins(epoch_outputs, labels))
    budget, start = sgd.get_violation_budget(len(labels)), 0
    while start < len(order) and budget >= 0:
        chunk = order[start : 2 * start + 8 + len(order) // 64]
        budget -= sgd.compute_violations(
            backend.compute_outputs(inputs[chunk]), labels[chunk]
        ).sum()
        start += len(chunk)
    return budget >= 0
