"""A classifier trained on m points: by default the paper's deep ReLU network, on MNIST."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from unifconv.data import mnist_files
from unifconv.datasets import Dataset
from unifconv.evaluation.trained import NetworkRun, TrainedRun, record_evaluation, record_network
from unifconv.training.devices import WorkerProbe, resolve_device
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd
from unifconv.training.trainer import train
from unifconv.validation import require_choice, require_memory, require_positive


@dataclass(frozen=True, kw_only=True)
class Mnist:
    """`depth` hidden layers of `width` units without biases, or the torch module `model()`.

    With `full`, points are drawn with replacement, and MNIST is the whole data set. Otherwise they
    are drawn without replacement, and MNIST is the embedded subset of 16,384 images.
    """

    m: int = field(default=128, metadata={"synonyms": ("n", "sample_size", "train_size")})
    width: int = field(default=1024, metadata={"synonyms": ("hidden_size", "hidden_dim")})
    depth: int = field(default=5, metadata={"synonyms": ("num_layers", "layers")})
    model: Callable[[], Any] | None = None
    dataset: str | Dataset = "mnist"
    label_noise: float = 0.0
    full: bool = False
    sgd: Sgd = field(default_factory=Sgd)
    root: Path | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        require_positive(self, "m", "width", "depth")
        if not isinstance(self.dataset, Dataset):
            require_choice(self, "dataset", *mnist_files.SOURCES)
        is_module = hasattr(self.model, "state_dict") and not isinstance(self.model, type)
        if is_module or not (self.model is None or callable(self.model)):
            raise TypeError("model must be a function that builds a new module, not a module")
        if not 0 <= self.label_noise <= 1:
            raise ValueError(f"label_noise must be a fraction from 0 to 1, not {self.label_noise}")
        if self.is_embedded and self.m > mnist_files.EMBEDDED_TRAINING_IMAGES:
            raise ValueError(f"m = {self.m:,} is more than the embedded digits; set full=true")
        require_memory(f"width {self.width:,}", 32 * self.depth * self.width**2 + 8000 * self.m)

    def __getattr__(self, name: str) -> Any:
        """The fields of `sgd` read as this set-up's own, as in `changed` and in reports."""
        if name not in Sgd.__dataclass_fields__:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.sgd, name)

    @property
    def is_embedded(self) -> bool:
        return self.dataset == "mnist" and not self.full

    def list_files(self) -> list[Path]:
        if self.is_embedded:
            return [mnist_files.EMBEDDED_FILE]
        return [mnist_files.get_raw_directory(str(self.dataset), self.root)] if self.root else []

    __cacheable__: ClassVar = {"files": list_files}

    def on_device(self, probe: WorkerProbe) -> Self:
        return replace(self, sgd=resolve_device(self.sgd, probe, is_module=self.model is not None))

    def prepare(self, root: Path) -> Self:
        """Return the set-up with its data in torchvision's `root`, if it needs any."""
        if isinstance(self.dataset, Dataset) or self.is_embedded:
            return self
        mnist_files.ensure_downloaded(self.dataset, root)
        return replace(self, root=root)

    def load_data(self) -> Dataset:
        if isinstance(self.dataset, Dataset):
            return self.dataset
        if self.is_embedded:
            return mnist_files.load_embedded_digits()
        return mnist_files.load_dataset(self.dataset, self.root)

    def draw_sample(self, data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training points, and their labels."""
        return data.draw_sample(self.m, rng, replace=self.full, label_noise=self.label_noise)

    def initialize(self, seed: int, layer_sizes: Sequence[int]) -> Network:
        return Network.from_glorot(layer_sizes, np.random.default_rng(seed), has_biases=False)

    def run(self, rng: np.random.Generator) -> dict[str, Any]:
        """Train on a new sample, and return the arrays for `restore`."""
        seed = int(rng.integers(2**63))
        return self.train(*self.draw_sample(self.load_data(), rng), seed)

    def train(self, indices: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, Any]:
        """Train on these points of the data, from the initialization that `seed` gives."""
        data = self.load_data()
        inputs, class_count = data.to_floats(data.train_inputs[indices]), len(data.classes)
        arrays: dict[str, Any]
        if self.model is None:
            layer_sizes = [prod(data.shape), *[self.width] * self.depth, class_count]
            initial, inputs = self.initialize(seed, layer_sizes), inputs.reshape(len(inputs), -1)
            result = train(initial, inputs, labels, self.sgd)
            final = result.backend.get_network()
            arrays = record_network(final, initial) | {"layer_sizes": layer_sizes}
            compute_outputs = final.compute_outputs
        else:
            from unifconv import modules

            module = modules.build_module(self.model, seed)
            if module is modules.build_module(self.model, seed):
                raise ValueError("model() returns the same module each time; build a new one in it")
            inputs = modules.find_input_format(module, data, class_count).convert(inputs)
            arrays = modules.record_state(module, "initial")
            result = train(module, inputs, labels, self.sgd)
            modules.validate_trained_module(module, inputs)
            arrays |= modules.record_state(module, "final")
            compute_outputs = result.backend.compute_outputs
        margins = result.compute_margins(inputs, labels)
        arrays |= record_evaluation(compute_outputs, data, inputs, labels, margins)
        return arrays | {"seed": seed, "passes": result.passes, "indices": indices}

    def restore(self, arrays: Mapping[str, Any]) -> TrainedRun:
        if self.model is None:
            return NetworkRun(self, arrays, self.load_data)
        from unifconv.modules import ModuleRun

        return ModuleRun(self, arrays, self.load_data)

    def retrain(self, indices: np.ndarray, labels: np.ndarray, seed: int) -> TrainedRun:
        """Return another run, on points that a measure chooses."""
        setup = replace(self, m=len(indices))
        return setup.restore(setup.train(indices, labels, seed))
