"""Trains any torch module, with any optimizer, on any device."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from unifconv.evaluation import forward
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd
from unifconv.validation import to_numpy

LOSS_FUNCTIONS = {
    "sigmoid": functional.binary_cross_entropy_with_logits,
    "squared": functional.mse_loss,
    "softmax": functional.cross_entropy,
}


def to_module(network: Network) -> nn.Module:
    layers: list[nn.Module] = []
    for index, matrix in enumerate(network.weights):
        layer = nn.Linear(*matrix.shape, bias=bool(network.biases), device="meta")
        layer.weight = nn.Parameter(torch.tensor(matrix.T.copy()))
        if network.biases:
            layer.bias = nn.Parameter(torch.tensor(network.biases[index]))
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1]).eval()


def build_optimizer(module: nn.Module, sgd: Sgd) -> torch.optim.Optimizer:
    if callable(sgd.optimizer):
        return sgd.optimizer(module.parameters())
    rate = float(sgd.rate)
    if sgd.optimizer == "adam":
        return torch.optim.Adam(module.parameters(), rate, weight_decay=sgd.weight_decay)
    return torch.optim.SGD(module.parameters(), rate, sgd.momentum, weight_decay=sgd.weight_decay)


class AutogradBackend:
    """Trains the module in place."""

    def __init__(self, module: nn.Module, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> None:
        self.module, self.sgd = module.to(str(sgd.device)), sgd
        forward.require_deterministic(module, inputs)
        self.optimizer = build_optimizer(module, sgd)
        points = forward.to_input(module, inputs)
        targets = torch.tensor(labels, dtype=torch.int64, device=points.device)
        if sgd.loss != "softmax":
            logits = forward.expand_single_logit(forward.compute_logits(module, inputs[:2]))
            targets = functional.one_hot(targets, logits.shape[1]).to(logits)
        starts = list(range(sgd.batch, len(labels), sgd.batch))
        has_batch_norm = any("BatchNorm" in type(layer).__name__ for layer in module.modules())
        if has_batch_norm and sgd.batch > 1 and starts[-1:] == [len(labels) - 1]:
            starts.pop()  # A last batch of one point has no statistics.
        self.batches = [
            *zip(points.tensor_split(starts), targets.tensor_split(starts), strict=True)
        ]

    def run_epoch(self) -> np.ndarray:
        self.module.train()
        with forward.set_precision(self.sgd.precision), torch.enable_grad():
            outputs = [self.take_step(*batch) for batch in self.batches]
        return to_numpy(torch.cat(outputs).float())

    def take_step(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        outputs = []

        # A closure, since optimizers such as L-BFGS evaluate more than once.
        def compute_loss() -> torch.Tensor:
            self.optimizer.zero_grad()
            # A copy, in case the module's first layer works in place.
            logits = forward.extract_logits(self.module(inputs.clone()))
            outputs.append(forward.expand_single_logit(logits))
            loss = LOSS_FUNCTIONS[self.sgd.loss](outputs[-1], targets)
            loss.backward()
            return loss

        self.optimizer.step(compute_loss)
        return outputs[0].detach()

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        return forward.compute_outputs(self.module, inputs)

    def get_network(self) -> Network:
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        return Network(
            [to_numpy(layer.weight).T.copy() for layer in layers],
            [to_numpy(layer.bias).copy() for layer in layers if layer.bias is not None],
        )
