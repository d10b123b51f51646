"""Cut the embedded digits from MNIST: python scripts/cut_digits.py TORCHVISION_ROOT"""

import sys
from pathlib import Path

import numpy as np

from unifconv.data.mnist_files import EMBEDDED_FILE, EMBEDDED_TRAINING_IMAGES, load_dataset

data = load_dataset("mnist", Path(sys.argv[1]))
rng = np.random.default_rng(0)
train = np.sort(rng.choice(len(data.train_labels), EMBEDDED_TRAINING_IMAGES, replace=False))
test = np.sort(rng.choice(len(data.test_labels), 5_000, replace=False))
np.savez_compressed(
    EMBEDDED_FILE,
    train_images=data.train_inputs[train],
    train_labels=data.train_labels[train].astype(np.uint8),
    test_images=data.test_inputs[test],
    test_labels=data.test_labels[test].astype(np.uint8),
)
