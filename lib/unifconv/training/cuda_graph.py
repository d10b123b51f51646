"""Plain SGD on a CUDA device. One step is recorded as a graph, and replayed for the others.

Launching a step's kernels from Python takes several times as long as they run at batch size 1.
"""

import numpy as np
import torch
from torch import nn

from unifconv.training.autograd import LOSS_FUNCTIONS, AutogradBackend, to_module
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd


class CudaGraphBackend(AutogradBackend):
    def __init__(self, initial: Network, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> None:
        super().__init__(to_module(initial).requires_grad_(False), inputs, labels, sgd)
        self.layers = [layer for layer in self.module if isinstance(layer, nn.Linear)]
        self.inputs, self.targets = (tensor.clone() for tensor in self.batches[0])
        self.outputs = torch.empty(0)
        self.graph: torch.cuda.CUDAGraph | None = None

    def run_epoch(self) -> np.ndarray:
        with torch.cuda.device(self.inputs.device):
            return super().run_epoch()

    def take_step(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.graph is not None and len(inputs) == len(self.inputs):
            self.inputs.copy_(inputs)
            self.targets.copy_(targets)
            self.graph.replay()
            return self.outputs.clone()
        if self.graph is not None:
            return self.apply_gradients(inputs, targets)
        # Capturing computes nothing, and needs a step on the same side stream as a warm-up.
        (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            outputs = self.apply_gradients(inputs, targets)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = self.apply_gradients(self.inputs, self.targets)
        return outputs

    def apply_gradients(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Adds to the weights in place: storing their gradient would double the memory traffic."""
        layer_inputs, sums = [inputs], [self.layers[0](inputs).requires_grad_()]
        for layer in self.layers[1:]:
            layer_inputs.append(sums[-1].relu())
            sums.append(layer(layer_inputs[-1]))
        gradients = torch.autograd.grad(LOSS_FUNCTIONS[self.sgd.loss](sums[-1], targets), sums)
        rate, decay = float(self.sgd.rate), self.sgd.decay
        for layer, points, gradient in zip(self.layers, layer_inputs, gradients, strict=True):
            layer.weight.addmm_(gradient.T, points.detach(), beta=decay, alpha=-rate)
            if layer.bias is not None:
                layer.bias.mul_(decay).add_(gradient.sum(0), alpha=-rate)
        return sums[-1].detach()
