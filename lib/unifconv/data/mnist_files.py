"""MNIST and Fashion-MNIST in torchvision's layout, and the digits that ship with the package."""

import gzip
import hashlib
import socket
import zlib
from functools import cache
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from unifconv.datasets import Dataset
from unifconv.validation import UnavailableError

EMBEDDED_FILE = Path(__file__).with_name("digits.npz")
EMBEDDED_TRAINING_IMAGES = 16_384
FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
DOWNLOAD_TIMEOUT_SECONDS = 4


class Source(NamedTuple):
    """`name` is torchvision's, and `md5` is of the unpacked `FILE_NAMES`."""

    name: str
    training_images: int
    md5: tuple[str, ...]


SOURCES = {
    # The authors draw from 55,000 of the 60,000 training images.
    "mnist": Source(
        "MNIST",
        55_000,
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion-mnist": Source(
        "FashionMNIST",
        60_000,
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}
SOURCES["mnist-60000"] = SOURCES["mnist"]._replace(training_images=60_000)


class WrongDataError(ValueError):
    """Files are present, but they are not the data set in torchvision's layout."""


def get_raw_directory(dataset: str, root: Path) -> Path:
    return root / SOURCES[dataset].name / "raw"


@cache
def load_embedded_digits() -> Dataset:
    with np.load(EMBEDDED_FILE) as arrays:
        return Dataset(*arrays.values(), scale=255)


def read_files(raw_directory: Path, source: Source) -> dict[str, bytes]:
    """Return the files that are present, compressed or not, after verifying each."""
    contents = {}
    for name, expected in zip(FILE_NAMES, source.md5, strict=True):
        if file := next(
            filter(Path.is_file, (raw_directory / name, raw_directory / f"{name}.gz")), None
        ):
            try:
                content = (gzip.decompress if file.suffix else bytes)(file.read_bytes())
            except (gzip.BadGzipFile, EOFError, zlib.error):
                content = b""
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != expected:
                raise WrongDataError(
                    f"{file} is not {source.name}'s file, whose MD5 is {expected} unpacked. It is "
                    "truncated, altered, or from a data set with the same file names, as MNIST and "
                    "Fashion-MNIST are. Move it away to download the right one."
                )
            contents[name] = content
    return contents


@cache
def load_dataset(dataset: str, root: Path) -> Dataset:
    """Use the verified bytes. torchvision would prefer an old `processed` directory."""
    source = SOURCES[dataset]
    contents = read_files(raw_directory := get_raw_directory(dataset, root), source)
    if len(contents) < len(FILE_NAMES):
        raise UnavailableError(
            f"{source.name} is missing: put {', '.join(FILE_NAMES)} in {raw_directory}"
        )
    x, y, test_x, test_y = (
        np.frombuffer(content, np.uint8, offset=16).reshape(-1, 784)
        if "images" in name
        else np.frombuffer(content, np.uint8, offset=8)
        for name, content in contents.items()
    )
    count = source.training_images
    return Dataset(x[:count], y[:count], test_x, test_y, scale=255)


def ensure_downloaded(dataset: str, root: Path) -> None:
    """Download the data set into torchvision's `root` if it is absent."""
    source = SOURCES[dataset]
    raw_directory = get_raw_directory(dataset, root)
    if all(
        (raw_directory / name).is_file() or (raw_directory / f"{name}.gz").is_file()
        for name in FILE_NAMES
    ):
        return
    read_files(raw_directory, source)
    directories = (root, root / "raw", root / source.name, root / dataset)
    if misplaced := [path for directory in directories for path in directory.glob("train-images*")]:
        raise WrongDataError(
            f"found {misplaced[0]}, but the {source.name} files belong in {raw_directory}"
        )
    if failure := download_files(source.name, raw_directory):
        raise UnavailableError(
            f"{source.name} is missing and could not be downloaded ({failure}). Put "
            f"{', '.join(FILE_NAMES)} in {raw_directory}."
        )


@cache
def download_files(name: str, raw_directory: Path) -> str | None:
    """Try once, and return the reason for a failure. Each file appears in one step."""
    from torchvision import datasets

    # torchvision sets no timeout, and would wait for minutes on a network that drops packets.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    failure = "it has no mirror"
    try:
        # torchvision tries the next mirror only if it cannot connect, and not after a timeout.
        for mirror in getattr(datasets, name).mirrors:
            download = type(name, (getattr(datasets, name),), {"mirrors": [mirror]})
            try:
                raw_directory.mkdir(parents=True, exist_ok=True)
                with TemporaryDirectory(dir=raw_directory) as directory:
                    download(directory, download=True)
                    for file in FILE_NAMES:
                        Path(directory, name, "raw", file).replace(raw_directory / file)
                return None
            except (OSError, RuntimeError, HTTPException) as error:
                failure = " ".join(str(error).split())[:200]
    finally:
        socket.setdefaulttimeout(previous_timeout)
    return failure
