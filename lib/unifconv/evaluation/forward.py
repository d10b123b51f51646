"""Evaluates a user's torch module, whatever it takes and returns."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from unifconv.validation import to_numpy

EVALUATION_BATCH_SIZE = 256
PROBE_POINT_COUNT = 32


@contextmanager
def set_precision(name: str) -> Iterator[None]:
    """Allow TF32 in matrix products and in cuDNN if `name` is "tf32", and otherwise forbid it."""
    backends, allow_tf32 = torch.backends, name == "tf32"
    has_hierarchy = hasattr(backends, "fp32_precision")  # From torch 2.9.
    with ExitStack() as stack:
        # The older setting must agree with the newer ones. It raises once only they were used.
        with suppress(RuntimeError):
            if (previous := torch.get_float32_matmul_precision()) != "highest" or not has_hierarchy:
                stack.callback(torch.set_float32_matmul_precision, previous)
                torch.set_float32_matmul_precision("high" if allow_tf32 else "highest")
        owners, attribute, value = [backends.cudnn], "allow_tf32", cast(Any, allow_tf32)
        if has_hierarchy:
            # Parents come first, so that a setting that inherits its value is never written.
            owners = [backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul]
            owners += backends.cudnn.conv, backends.cudnn.rnn
            attribute, value = "fp32_precision", "tf32" if allow_tf32 else "ieee"
        for owner in owners:
            if getattr(owner, attribute) != value:
                stack.callback(setattr, owner, attribute, getattr(owner, attribute))
                setattr(owner, attribute, value)
        yield


@contextmanager
def disable_compilation() -> Iterator[None]:
    """Run compiled modules eagerly. Asking for that imports the compiler, which takes seconds."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def copy_module(module: nn.Module) -> nn.Module:
    """Pruning and weight_norm leave computed tensors as attributes, which deepcopy refuses."""
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = (value for value in attributes if torch.is_tensor(value) and not value.is_leaf)
    return deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})


def to_input(module: nn.Module, inputs: np.ndarray) -> torch.Tensor:
    """Return a copy on the module's device. Floats get its dtype, and tokens stay integers."""
    parameter = next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(0))
    dtype = torch.int64 if inputs.dtype.kind in "iu" else parameter.dtype
    return torch.tensor(inputs, dtype=dtype, device=parameter.device)


def extract_logits(result: Any) -> torch.Tensor:
    """Return `result` itself, its item or attribute `logits`, or the first item of a tuple."""
    if isinstance(result, Mapping) and "logits" in result:
        result = result["logits"]
    elif hasattr(result, "logits"):
        result = result.logits
    elif isinstance(result, tuple | list) and result and torch.is_tensor(result[0]):
        sizes = [item[0].numel() for item in result if torch.is_tensor(item) and item.ndim > 1]
        if sizes and min(sizes) < result[0][0].numel():
            raise TypeError(
                f"the module returns a tuple with {sizes} numbers a point, so the first may not be "
                "the logits; return a dict with the key 'logits'"
            )
        result = result[0]
    if not torch.is_tensor(result):
        raise TypeError(
            f"the module returns a {type(result).__name__}; it must return a tensor, a tuple that "
            "starts with one, or a dict with the key 'logits'"
        )
    return result


def expand_single_logit(logits: torch.Tensor) -> torch.Tensor:
    """One logit s for two classes becomes the two outputs (0, s)."""
    if logits.shape[1:] not in ((), (1,)):
        return logits
    return nn.functional.pad(logits.reshape(-1, 1), (1, 0))


def compute_logits(module: nn.Module, inputs: np.ndarray) -> torch.Tensor:
    """Evaluate in batches, in evaluation mode and in full float32."""
    module.eval()
    batches = np.split(inputs, range(EVALUATION_BATCH_SIZE, len(inputs), EVALUATION_BATCH_SIZE))
    with torch.no_grad(), set_precision("float32"):
        results = [extract_logits(module(to_input(module, batch))) for batch in batches]
    # squeeze() on the single logit of a single point leaves no axis.
    return torch.cat(torch.atleast_1d(results))


def compute_outputs(module: nn.Module, inputs: np.ndarray) -> np.ndarray:
    """Return float32 outputs of shape (points, classes)."""
    return to_numpy(expand_single_logit(compute_logits(module, inputs)).float())


def get_tolerance(logits: torch.Tensor) -> float:
    """Return a difference between outputs that rounding does not reach."""
    epsilon = torch.finfo(logits.dtype).eps if logits.is_floating_point() else 0
    return max(1e-3, 8 * epsilon) * float(logits.abs().max())


def require_deterministic(module: nn.Module, inputs: np.ndarray) -> None:
    """Require that a point's outputs are the same twice, and the same in another batch."""
    batch = inputs[:PROBE_POINT_COUNT]
    part = slice(1, max(3, len(batch) // 8))
    # On the CPU, since Apple's GPU has no float64.
    first, second = (compute_logits(module, batch).cpu() for _ in range(2))
    tolerance, first = get_tolerance(first), first.double()
    if (second - first).abs().max() > tolerance:
        raise ValueError(
            "the module gives different outputs for the same inputs in evaluation mode; pass "
            "training=self.training to functional dropout, and remove other randomness"
        )
    if (
        len(batch) > 2
        and (compute_logits(module, batch[part]).cpu() - first[part]).abs().max() > tolerance
    ):
        raise ValueError(
            "the module's outputs for a point depend on the other points of its batch in "
            "evaluation mode; use running statistics (track_running_stats=True) or a per-point "
            "normalization"
        )
