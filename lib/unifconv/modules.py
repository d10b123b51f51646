"""Trained runs of any torch module: from a sweep, or from the user's own checkpoints."""

import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from math import isqrt, prod
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import nn

from unifconv.datasets import Dataset, InputFormat
from unifconv.evaluation import forward
from unifconv.evaluation.bounds import UndefinedError
from unifconv.evaluation.chains import Chain, trace_chain
from unifconv.evaluation.trained import Parameters, TrainedRun, record_evaluation
from unifconv.training.network import compute_margins
from unifconv.validation import to_numpy

# The number of training points on which a module is verified.
CHECKED_POINT_COUNT = 256


def build_module(model: Callable[[], nn.Module], seed: int) -> nn.Module:
    """Call `model` with the global generators seeded, and leave their states as they were."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        module = model()
    if not isinstance(module, nn.Module):
        raise TypeError(f"model() must return a torch module, not {type(module).__name__}")
    return module


def find_input_format(module: nn.Module, data: Dataset, class_count: int) -> InputFormat:
    """Return the first format that the module takes: as it is, flat, a grey image, or tokens."""
    image = data.shape if len(data.shape) > 1 else (isqrt(prod(data.shape)),) * 2
    shapes = dict.fromkeys([data.shape, (prod(data.shape),), (1, *image), image])
    formats = [InputFormat(shape) for shape in shapes]
    if data.train_inputs.dtype.kind in "iu" and data.scale == 1:
        formats.append(InputFormat(data.shape, is_integer=True))
    # Three points, so that a convolution cannot take the batch for its channels unnoticed.
    points, errors = data.to_floats(data.train_inputs[np.arange(3) % len(data.train_inputs)]), []
    for input_format in formats:
        try:
            shape = forward.compute_outputs(module, input_format.convert(points)).shape
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            errors.append(f"{input_format}: {error}")
            continue
        if len(shape) == 2 and shape[0] == 3 and shape[1] >= class_count:
            return input_format
        errors.append(f"{input_format}: three points give outputs of shape {shape}")
    raise ValueError("\n".join([f"the model must give {class_count} outputs a point", *errors]))


def record_state(module: nn.Module, stage: str) -> dict[str, np.ndarray]:
    tensors = {k: v for k, v in module.state_dict().items() if torch.is_tensor(v)}
    return {f"{stage} {name}": to_numpy(tensor).copy() for name, tensor in tensors.items()}


def validate_trained_module(module: nn.Module, inputs: np.ndarray) -> None:
    forward.require_deterministic(module, inputs)
    logits = forward.compute_logits(module, inputs[:CHECKED_POINT_COUNT])
    if logits[0].numel() == 1 and logits.min() >= 0 and logits.max() <= 1:
        raise ValueError(
            "the module's single output lies in [0, 1], as a probability does; return the logit, "
            "whose sign is the class"
        )


class ModuleRun(TrainedRun):
    """Its set-up's `model()` builds the module, and the arrays hold its two states."""

    def list_state_names(self, stage: str) -> list[str]:
        return [name for name in self.arrays if name.startswith(f"{stage} ")]

    def restore_module(self, stage: str) -> nn.Module:
        if not (names := self.list_state_names(stage)):
            raise UndefinedError(
                "this measure needs the initial weights: give checkpoint() initial="
            )
        module = forward.copy_module(build_module(self.setup.model, self.seed))
        state = {name.partition(" ")[2]: torch.tensor(self.arrays[name]) for name in names}
        module.load_state_dict(module.state_dict() | state)
        return module.cpu().eval()

    @cached_property
    def checked_inputs(self) -> np.ndarray:
        points = self.data.train_inputs[self.indices[:CHECKED_POINT_COUNT]]
        return self.input_format.convert(self.data.to_floats(points))

    @cached_property
    def predictor(self) -> nn.Module:
        """The trained module, verified against the margins that training recorded."""
        module = self.restore_module("final")
        logits = forward.compute_logits(module, self.checked_inputs)
        outputs = to_numpy(forward.expand_single_logit(logits))
        margins = compute_margins(outputs, self.arrays["labels"][: len(outputs)])
        difference = np.abs(margins - self.arrays["margins"][: len(outputs)]).max()
        if difference > 2 * forward.get_tolerance(logits):
            raise ValueError(
                f"the restored module's margins differ from the trained one's by {difference:.3g}: "
                "part of its state is not in state_dict(); register it with register_buffer"
            )
        return module

    def module(self) -> nn.Module:
        return forward.copy_module(self.predictor)

    def initial_module(self) -> nn.Module:
        return self.restore_module("initial")

    @cached_property
    def trained_names(self) -> list[str]:
        """The parameters that are not frozen, reach the outputs, and differ from the initial."""
        module = self.module()
        named = dict(module.named_parameters())
        # A module may have been frozen as a whole for evaluation.
        named = {name: value for name, value in named.items() if value.requires_grad} or named
        with torch.enable_grad(), forward.disable_compilation():
            result = module.requires_grad_()(forward.to_input(module, self.checked_inputs))
            if (logits := forward.extract_logits(result)).requires_grad:
                logits.sum().backward()
                named = {name: value for name, value in named.items() if value.grad is not None}
        if not self.list_state_names("initial"):
            return list(named)
        initial = dict(self.initial_module().named_parameters())
        return [name for name, value in named.items() if not torch.equal(value, initial[name])]

    def select_trained(self, module: nn.Module) -> list[nn.Parameter]:
        named = dict(module.named_parameters())
        return [named[name] for name in self.trained_names]

    @cached_property
    def parameters(self) -> Parameters:
        return [to_numpy(parameter) for parameter in self.select_trained(self.module())]

    @cached_property
    def initial_parameters(self) -> Parameters:
        return [to_numpy(parameter) for parameter in self.select_trained(self.initial_module())]

    def predict(self, inputs: np.ndarray, parameters: Parameters | None) -> np.ndarray:
        if parameters is None:
            return forward.compute_outputs(self.predictor, inputs)
        module = self.module()
        for parameter, values in zip(self.select_trained(module), parameters, strict=True):
            parameter.data = torch.tensor(values, dtype=parameter.dtype)
        return forward.compute_outputs(module, inputs)

    @cached_property
    def chain(self) -> Chain:
        return trace_chain(self.predictor, self.checked_inputs)

    def list_layer_weights(self, module: nn.Module) -> list[np.ndarray]:
        """Return a chain's effective weights in order of use, or else the registered ones."""
        with suppress(UndefinedError):
            self.chain.validate()
            return trace_chain(module, self.checked_inputs).weights
        arrays = [to_numpy(parameter) for parameter in module.parameters() if parameter.ndim > 1]
        return [array.T if array.ndim == 2 else array for array in arrays]

    @cached_property
    def weights(self) -> list[np.ndarray]:
        return self.list_layer_weights(self.module())

    @cached_property
    def initial(self) -> list[np.ndarray]:
        return self.list_layer_weights(self.initial_module())

    def get_matrices(self, *, is_homogeneous: bool = False) -> list[np.ndarray]:
        return self.chain.get_matrices(is_homogeneous=is_homogeneous)

    def sum_squared_paths(self) -> float:
        return self.chain.sum_squared_paths()


@dataclass(frozen=True)
class Checkpoint:
    """The set-up of a run that was trained elsewhere."""

    m: int
    model: Callable[[], nn.Module]
    margin: float


def checkpoint(
    module: nn.Module,
    data: Dataset,
    *,
    initial: nn.Module | Mapping[str, Any] | None = None,
    margin: float = 10.0,
) -> ModuleRun:
    """Return a trained run for a module that was trained elsewhere.

    Args:
        module: The trained module. It is copied.
        data: Its training points are the run's whole sample.
        initial: A copy of the module, or of its state dict, from before training.
        margin: The default γ of the measures.
    """
    if not isinstance(module, nn.Module):
        raise TypeError("checkpoint takes a module: build it, and call its load_state_dict first")
    module = forward.copy_module(module).cpu()
    if data.classes.dtype.kind in "iuf" and data.classes[0] >= 0:
        point = find_input_format(module, data, 2).convert(data.to_floats(data.train_inputs[:3]))
        output_count = forward.compute_outputs(module, point).shape[1]
        if len(data.classes) < output_count:  # A class is missing, and the labels name the outputs.
            data = data.with_classes(output_count)
    input_format, labels = find_input_format(module, data, len(data.classes)), data.train_labels
    inputs = input_format.convert(data.to_floats(data.train_inputs))
    validate_trained_module(module, inputs)
    margins = compute_margins(forward.compute_outputs(module, inputs), labels)
    arrays = record_state(module, "final") | record_evaluation(
        lambda x: forward.compute_outputs(module, x), data, inputs, labels, margins
    )
    arrays |= {"indices": np.arange(len(labels)), "seed": crc32(margins.tobytes())}
    if initial is not None:
        start = forward.copy_module(module)
        start.load_state_dict(initial.state_dict() if isinstance(initial, nn.Module) else initial)
        if all(map(torch.equal, start.parameters(), module.parameters())):
            raise ValueError(
                "initial= holds the trained weights. state_dict() returns references that training "
                "updates; save copy.deepcopy(module.state_dict()) before training"
            )
        arrays |= record_state(start, "initial")
    return ModuleRun(Checkpoint(len(labels), lambda: module, margin), arrays, lambda: data)
