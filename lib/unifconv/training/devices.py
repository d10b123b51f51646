"""Selects the device that trains."""

from collections.abc import Callable
from dataclasses import replace

from unifconv.training.sgd import DefaultDevice, Sgd
from unifconv.validation import UnavailableError

# Whether `test(argument)` holds where the runs are computed, which may be another machine.
WorkerProbe = Callable[[Callable[[str], bool], str], bool]


def is_available(device: str) -> bool:
    import torch

    return getattr(torch, torch.device(device).type).is_available()


def resolve_device(sgd: Sgd, probe: WorkerProbe, *, is_module: bool = False) -> Sgd:
    """A torch module goes to a CUDA device if there is one, unless a device was chosen."""
    if is_module and isinstance(sgd.device, DefaultDevice):
        return replace(sgd, device="cuda") if probe(is_available, "cuda") else sgd
    if sgd.device != "cpu" and not probe(is_available, sgd.device):
        name = sgd.device.partition(":")[0].upper()
        raise UnavailableError(
            f"no {name} device: use a machine with one and torch built for it, or set device=cpu"
        )
    return sgd
