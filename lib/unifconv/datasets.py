"""Labelled arrays to draw samples from. They do not depend on any network."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from unifconv.validation import to_numpy


def to_readonly_array(values: Any) -> np.ndarray:
    """Return a copy that no run and no measure can change."""
    array = np.array(to_numpy(values), order="C")
    array.flags.writeable = False
    return array


class InputFormat(NamedTuple):
    """How a network takes one point. `is_integer` is for tokens."""

    shape: tuple[int, ...]
    is_integer: bool = False

    def convert(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs, np.int64 if self.is_integer else np.float32).reshape(
            -1, *self.shape
        )


class Dataset:
    """Inputs of any shape, with one label each. Classes are numbered in the labels' sorted order.

    Args:
        train_inputs, train_labels: The points from which samples are drawn.
        test_inputs, test_labels: The points on which the test error is counted.
        scale: Inputs are divided by this and used as float32, unless the model takes tokens.
    """

    def __init__(
        self,
        train_inputs: Any,
        train_labels: Any,
        test_inputs: Any,
        test_labels: Any,
        *,
        scale: float = 1.0,
    ) -> None:
        self.scale = scale
        self.train_inputs, self.test_inputs = (
            to_readonly_array(train_inputs),
            to_readonly_array(test_inputs),
        )
        labels = [to_readonly_array(values) for values in (train_labels, test_labels)]
        labels = [values[:, 0] if values.shape[1:] == (1,) else values for values in labels]
        for split, x, y in zip(
            ("train", "test"), (self.train_inputs, self.test_inputs), labels, strict=True
        ):
            if y.ndim != 1 or x.ndim < 2 or len(x) != len(y) or not len(y):
                raise ValueError(
                    f"{split}_inputs {x.shape} and {split}_labels {y.shape} must have a row and a "
                    "single label for each point"
                )
            if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
                raise ValueError(f"{split}_inputs must be finite numbers")
            if y.dtype.kind == "f" and not (np.isfinite(y) & (y == np.round(y))).all():
                raise ValueError(f"{split}_labels must be classes; for regression, use Learner")
        if self.train_inputs.shape[1:] != self.test_inputs.shape[1:]:
            shapes = self.train_inputs.shape[1:], self.test_inputs.shape[1:]
            raise ValueError(f"training and test points differ in shape: {shapes}")
        self.classes, class_indices = np.unique(np.concatenate(labels), return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError("the labels must hold two classes or more")
        self.train_labels, self.test_labels = map(
            to_readonly_array, np.split(class_indices, [len(labels[0])])
        )

    def __repr__(self) -> str:
        return f"Dataset({self.train_inputs.shape}, {len(self.classes)} classes)"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return self.train_inputs.shape[1:]

    def with_classes(self, count: int) -> "Dataset":
        """Return the same points, with their labels read as numbers out of `count` classes."""
        if self.classes[-1] >= count:
            raise ValueError(f"the labels {self.classes} do not match {count} outputs")
        extended = copy(self)
        extended.classes = np.arange(count)
        extended.train_labels = self.classes[self.train_labels].astype(int)
        extended.test_labels = self.classes[self.test_labels].astype(int)
        return extended

    def to_floats(self, inputs: np.ndarray) -> np.ndarray:
        return np.divide(inputs, np.float32(self.scale), dtype=np.float32)

    def draw_sample(
        self, m: int, rng: np.random.Generator, *, replace: bool, label_noise: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of m training points, and their labels.

        Each label is another class's with probability `label_noise`. A point that is drawn twice
        has one label.
        """
        size, classes = len(self.train_labels), len(self.classes)
        if m > size and not replace:
            raise ValueError(f"m = {m:,} is more than the {size:,} training points")
        indices, labels = rng.choice(size, m, replace=replace), self.train_labels
        if label_noise:
            shifts = (rng.random(size) < label_noise) * rng.integers(1, classes, size)
            labels = (labels + shifts) % classes
        return indices, labels[indices]
