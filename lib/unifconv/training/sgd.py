"""What training minimizes, how, and when it stops."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from unifconv.training.network import compute_margins
from unifconv.validation import require_choice, require_positive

LOSSES = ("sigmoid", "squared", "softmax")


class UsualRate(float):
    """A default rate, which follows the loss and the optimizer. Its name is part of the seeds."""


class DefaultDevice(str):
    """A device that the user has not set."""


@dataclass(frozen=True, kw_only=True)
class Sgd:
    """Steps through the sample in a fixed order.

    "sigmoid" (cross-entropy) and "squared" take one-hot targets, and are averaged over the batch
    and over the outputs. "softmax" is the usual cross-entropy. Squared loss stops once it is down
    to `target_loss`, and the others once `fraction` of the training margins reach `margin`. With
    `passes`, training runs that many epochs and ignores the rule.
    """

    loss: Literal["sigmoid", "squared", "softmax"] = "sigmoid"
    optimizer: str | Callable[[Any], Any] = "sgd"
    rate: float = field(default=UsualRate(0.1), metadata={"synonyms": ("lr", "learning_rate")})
    momentum: float = 0.0
    weight_decay: float = field(default=0.0, metadata={"synonyms": ("wd",)})
    batch: int = field(default=1, metadata={"synonyms": ("batch_size", "bs")})
    margin: float = 10.0
    fraction: float = 0.99
    target_loss: float = 1e-4
    passes: int | None = field(default=None, metadata={"synonyms": ("epochs", "num_epochs")})
    max_passes: int = field(default=5000, metadata={"synonyms": ("max_epochs",)})
    device: str = field(default=DefaultDevice("cpu"), compare=False)
    precision: Literal["float32", "tf32"] = "float32"

    def __post_init__(self) -> None:
        require_positive(self, "rate", "batch", "margin", "fraction", "target_loss", "max_passes")
        require_choice(self, "loss", *LOSSES)
        require_choice(self, "precision", "float32", "tf32")
        if not callable(self.optimizer):
            require_choice(self, "optimizer", "sgd", "adam")
        elif self.momentum or self.weight_decay:
            raise ValueError("an optimizer of your own sets its own momentum and weight_decay")
        if not (0 <= self.momentum < 1 and self.weight_decay >= 0):
            raise ValueError(
                f"momentum must lie in [0, 1) and weight_decay be 0 or more, not {self.momentum} "
                f"and {self.weight_decay}"
            )
        if self.optimizer == "adam" and self.momentum:
            raise ValueError("momentum is for sgd; for other betas, pass an optimizer of your own")
        if self.passes is not None:
            require_positive(self, "passes")
        if self.precision == "tf32" and not self.device.startswith("cuda"):
            raise ValueError("precision tf32 needs a CUDA device")
        if isinstance(self.rate, UsualRate):
            # The paper's rate goes with a loss that is divided by ten outputs.
            rate = 1e-3 if self.optimizer == "adam" else 0.01 if self.loss == "softmax" else 0.1
            object.__setattr__(self, "rate", UsualRate(rate))

    @property
    def decay(self) -> float:
        """The factor by which weight decay multiplies the parameters in each step."""
        return 1 - float(self.rate) * self.weight_decay

    @property
    def is_plain(self) -> bool:
        return self.optimizer == "sgd" and not self.momentum and self.decay > 0.5

    def compute_violations(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return what each point counts against the stopping rule."""
        if self.loss == "squared":
            return np.square(outputs - np.eye(outputs.shape[1])[labels]).mean(axis=1)
        return ~(compute_margins(outputs, labels) >= self.margin)

    def compute_level(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Return how far training has come, on a scale on which the stopping rule is met at 1."""
        if self.loss == "squared":
            return np.log(self.compute_violations(outputs, labels).mean()) / np.log(
                self.target_loss
            )
        return (
            np.quantile(compute_margins(outputs, labels), max(0, 1 - self.fraction)) / self.margin
        )

    def get_violation_budget(self, m: int) -> float:
        """The stopping rule is met when the violations of m points sum to no more than this."""
        return m * self.target_loss if self.loss == "squared" else m - m * self.fraction + 1e-9
