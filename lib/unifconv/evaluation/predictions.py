"""Interprets what a user's model returns, and refuses what is ambiguous."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from unifconv.problems.base import Sample
from unifconv.validation import to_numpy

Loss = str | Callable[[np.ndarray, np.ndarray], Any]
THRESHOLD_ADVICE = "give Learner a threshold= (0 for signed scores, 0.5 for probabilities)"


def predict_with_module(module: Any, x: np.ndarray) -> np.ndarray:
    from unifconv.evaluation import forward

    inputs = x if x.dtype.kind == "f" else x.astype(np.float32)
    if x.dtype.kind in "iu":
        with suppress(RuntimeError):  # Integers are tokens if the module takes them.
            forward.compute_logits(module, x[:2])
            inputs = x
    forward.require_deterministic(module, inputs)
    return to_numpy(forward.compute_logits(module, inputs))


def predict(model: Any, x: np.ndarray) -> np.ndarray:
    """Apply a torch module, a fitted estimator or a function. One column becomes a vector."""
    if hasattr(model, "state_dict"):
        scores = predict_with_module(model, x)
    elif predictor := getattr(model, "predict", model if callable(model) else None):
        scores = to_numpy(predictor(x))
    else:
        raise TypeError(f"learn must return a model or a function, not {type(model).__name__}")
    if scores.shape[:1] != x.shape[:1] or (
        scores.dtype.kind == "f" and not np.isfinite(scores).all()
    ):
        raise ValueError(f"the model must return finite scores for each of {len(x)} points")
    return flatten_column(scores)


def flatten_column(array: np.ndarray) -> np.ndarray:
    return array.ravel() if array.size == len(array) else array


def compute_losses(
    model: Any, samples: Sequence[Sample], loss: Loss = "0-1", threshold: float | None = None
) -> list[np.ndarray]:
    """Return each point's loss, by sample. The first sample is the training sample."""
    scores = np.concatenate([predict(model, sample.x) for sample in samples])
    labels = np.concatenate([flatten_column(sample.y) for sample in samples])
    if loss == "0-1":
        if labels.ndim > 1:
            raise ValueError("the 0-1 loss needs one label for each point, not one-hot rows")
        losses = classify(scores, labels, len(samples[0].y), threshold) != labels
    elif loss == "squared":
        if scores.shape != labels.shape:
            raise ValueError(f"predictions {scores.shape} do not match the labels {labels.shape}")
        losses = np.square(scores - labels.astype(float)).reshape(len(labels), -1).sum(axis=1)
    else:
        losses = apply_custom_loss(loss, scores, labels)
    return np.split(losses.astype(float), np.cumsum([len(sample.y) for sample in samples[:-1]]))


def apply_custom_loss(loss: Any, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    losses = to_numpy(loss(scores, labels))
    if losses.ndim == 0:  # A mean, as most libraries' losses are.
        points = (slice(index, index + 1) for index in range(len(labels)))
        losses = np.array([float(loss(scores[point], labels[point])) for point in points])
    if losses.size != len(labels) or not np.isfinite(losses).all():
        raise ValueError(f"the loss must give one finite number for each of {len(labels)} points")
    return losses.ravel()


def classify(scores: np.ndarray, labels: np.ndarray, m: int, threshold: float | None) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) == 1 and classes[0] in (-1, 0, 1):
        classes = np.array([min(classes[0], 0), 1])
    if scores.ndim > 1:
        if scores.shape[1] == len(classes):
            return classes[scores.argmax(axis=1)]
        if np.isin(classes, np.arange(scores.shape[1])).all():
            return scores.argmax(axis=1)
        raise ValueError(f"{scores.shape[1]} scores a point do not match the labels {classes[:9]}")
    if threshold is None and np.isin(scores, classes).all():
        return scores
    if len(classes) != 2:
        raise ValueError(
            f"one score a point needs two classes, not {len(classes)}; for regression, give "
            "Learner a loss="
        )
    if threshold is None:
        threshold = infer_threshold(scores, labels[:m] == classes[1], classes)
    return classes[(scores > threshold).astype(int)]


def infer_threshold(scores: np.ndarray, is_positive: np.ndarray, classes: np.ndarray) -> float:
    """Return 0 for signed scores and ½ for probabilities. `is_positive` is by training point."""

    def compute_train_error(threshold: float) -> float:
        return float(np.mean((scores[: len(is_positive)] > threshold) != is_positive))

    low, high, is_numeric = scores.min(), scores.max(), classes.dtype.kind in "biuf"
    if low >= 0 and 0 < high <= 1:
        if high <= 0.5 or (is_numeric and classes[0] < 0):
            raise ValueError(
                f"scores from {low:.3g} to {high:.3g} for the labels {classes} may be signed "
                f"scores or probabilities: {THRESHOLD_ADVICE}"
            )
        return 0.5
    # The scores may also be log-probabilities, or a regression on the labels themselves.
    alternatives = [np.log(0.5)] if high <= 0 else []
    alternatives += [classes.mean()] if is_numeric else []
    if any(compute_train_error(other) < compute_train_error(0) - 0.1 for other in alternatives):
        raise ValueError(
            f"the scores separate the labels {classes} away from 0: {THRESHOLD_ADVICE}"
        )
    return 0.0
