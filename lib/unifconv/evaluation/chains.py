"""Finds the linear layers that a forward pass applies, and verifies that they form a plain chain.

A chain alternates linear layers and elementwise activations, and may flatten and pool. Whatever
else a module does makes a layer's input differ from the previous output, and is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from unifconv.evaluation import forward
from unifconv.evaluation.bounds import UndefinedError

# Relative to the largest value of a layer. An activation's own rounding is under 1e-6.
TOLERANCE = 1e-5
CONVOLUTIONS = {functional.conv1d, functional.conv2d, functional.conv3d}
PRODUCT_NAMES = {"matmul", "mm", "__matmul__"}


@dataclass(frozen=True)
class Step:
    """One observed operation. A pooling has no `weight`; a matrix is (outputs, inputs)."""

    function: Callable[..., torch.Tensor]
    weight: torch.Tensor | None
    bias: torch.Tensor | None
    args: Sequence[Any]
    kwargs: dict[str, Any]
    input: torch.Tensor
    output: torch.Tensor

    def apply_squared(self, values: torch.Tensor) -> torch.Tensor:
        """Apply the operation to one point, with its weights and biases squared."""
        values = values.reshape(1, *self.input.shape[1:])
        parameters = [] if self.weight is None else [self.weight, self.bias]
        squared = [None if p is None else p.double().square() for p in parameters]
        return self.function(values, *squared, *self.args, **self.kwargs)


@dataclass
class StepRecorder(TorchFunctionMode):
    """With frozen parameters, exactly the tensors that depend on the input require gradients."""

    steps: list[Step] = field(default_factory=list)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        output = function(*args, **kwargs)
        if not (
            args and torch.is_tensor(args[0]) and args[0].requires_grad and torch.is_tensor(output)
        ):
            return output
        if function is functional.linear or function in CONVOLUTIONS:
            weight = args[1] if len(args) > 1 else kwargs.pop("weight")
            bias, options = args[2] if len(args) > 2 else kwargs.pop("bias", None), args[3:]
        elif name in PRODUCT_NAMES and len(args) == 2 and args[1].ndim == 2:
            function, weight, bias, options = functional.linear, args[1].T, None, ()
        elif "_pool" in name:
            weight, bias, options = None, None, args[1:]
        else:
            return output
        if not any(tensor is not None and tensor.requires_grad for tensor in (weight, bias)):
            # Copies, since a later operation may work in place.
            observed = args[0].detach().clone(), output.detach().clone()
            self.steps.append(Step(function, weight, bias, options, kwargs, *observed))
        return output


def is_piecewise_linear(before: np.ndarray, after: np.ndarray, tolerance: float) -> bool:
    """Return whether `after` is the identity, ReLU or a leaky ReLU of `before`."""
    lowest = before.argmin()
    slope = np.clip(after[lowest] / before[lowest], 0, 1) if before[lowest] < 0 else 1
    return bool(np.abs(after - np.where(before > 0, before, slope * before)).max() <= tolerance)


def is_contraction(before: np.ndarray, after: np.ndarray, tolerance: float) -> bool:
    """Return whether `after` is σ(`before`) for a σ with σ(0) = 0 and Lipschitz constant 1."""
    order = np.argsort(np.append(before, 0))
    x, y = np.append(before, 0)[order], np.append(after, 0)[order]
    # |σ′| ≤ 1 if and only if x − σ(x) and x + σ(x) never decrease.
    drops = [np.maximum.accumulate(values) - values for values in (x - y, x + y)]
    # A smaller constant is a scaling, which belongs in the norms.
    return bool(np.max(drops) <= tolerance and np.any(np.abs(y) > 0.99 * np.abs(x)))


@dataclass(frozen=True)
class Chain:
    """The steps of one forward pass, with its inputs and its logits."""

    steps: list[Step]
    inputs: torch.Tensor
    logits: torch.Tensor

    @property
    def weights(self) -> list[np.ndarray]:
        """Matrices as (inputs, outputs), and kernels in torch's layout."""
        arrays = [step.weight.numpy() for step in self.steps if step.weight is not None]
        return [array.T if array.ndim == 2 else array for array in arrays]

    def validate(self, *, is_homogeneous: bool = False) -> None:
        """Raise `UndefinedError` where the module departs from the chain of its steps.

        With `is_homogeneous`, each activation must also commute with positive scalings.
        """
        names = [
            f"layer {index} ({step.function.__name__})" for index, step in enumerate(self.steps, 1)
        ]
        sources = [self.inputs, *(step.output for step in self.steps)]
        targets = [*(step.input for step in self.steps), self.logits]
        ends = zip(["the input", *names], [*names, "the output"], sources, targets, strict=True)
        for index, (start, end, source, target) in enumerate(ends):
            before, after = (tensor.double().numpy().ravel() for tensor in (source, target))
            tolerance = TOLERANCE * np.abs(before).max()
            if before.size != after.size:
                reason = "changes the number of values"
            elif index in (0, len(self.steps)):
                is_identity = np.abs(after - before).max() <= tolerance
                reason = "" if is_identity else "changes the values, as by a scaling or a softmax"
            elif is_piecewise_linear(before, after, tolerance):
                reason = ""
            elif not is_contraction(before, after, tolerance):
                reason = (
                    "does something other than apply an elementwise activation with σ(0) = 0 and "
                    "Lipschitz constant 1, as a skip connection, a normalization or a scaling does"
                )
            else:
                reason = "has an activation other than ReLU or leaky ReLU" if is_homogeneous else ""
            if reason:
                raise UndefinedError(
                    f"this measure needs a plain chain of layers, but between {start} and {end} "
                    f"the module {reason}"
                )

    def get_matrices(self, *, is_homogeneous: bool = False) -> list[np.ndarray]:
        for index, step in enumerate(self.steps, 1):
            is_linear = step.function is functional.linear
            if not (is_linear and step.input[0].numel() == step.input.shape[-1]):
                raise UndefinedError(
                    f"layer {index} ({step.function.__name__}) is not fully connected; the norm of "
                    "a convolution kernel or of a matrix shared by positions is not the layer's"
                )
        self.validate(is_homogeneous=is_homogeneous)
        return self.weights

    def sum_squared_paths(self) -> float:
        self.validate(is_homogeneous=True)
        values = torch.ones_like(self.inputs[:1]).double()
        for step in self.steps:
            values = step.apply_squared(values)
        return float(values.sum())


def trace_chain(module: nn.Module, inputs: np.ndarray) -> Chain:
    """Observe a forward pass of a float32 copy of `module`."""
    if inputs.dtype.kind != "f":
        raise UndefinedError("this measure needs real inputs, but the module takes integer tokens")
    module = forward.copy_module(module).float().requires_grad_(False).eval()
    points = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
    recorder = StepRecorder()
    with torch.enable_grad(), forward.disable_compilation(), recorder:
        result = module(points.clone())
    if not any(step.weight is not None for step in recorder.steps):
        raise UndefinedError("the forward pass applies no linear layer that can be observed")
    return Chain(recorder.steps, points.detach(), forward.extract_logits(result).detach())
