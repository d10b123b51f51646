import gzip
import hashlib
import os
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.datasets import MNIST

from unifconv.data import mnist_files
from unifconv.data.mnist_files import (
    WrongDataError,
    ensure_downloaded,
    load_dataset,
    load_embedded_digits,
)
from unifconv.validation import UnavailableError


def load_mnist(root):
    ensure_downloaded("mnist", root)
    return load_dataset("mnist", root)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A directory, served on loopback in place of MNIST's mirrors."""
    directory = tmp_path / "served"
    directory.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{http.server_port}/"])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        http.shutdown()


@pytest.fixture
def tiny_mnist(server, monkeypatch):
    """Ten of the embedded digits in MNIST's format, served and taken for the real thing."""
    checksums, resources, data = {}, [], load_embedded_digits()
    arrays = data.train_inputs, data.train_labels, data.test_inputs, data.test_labels
    for name, array in zip(mnist_files.FILE_NAMES, arrays, strict=True):
        array = array[:10].reshape(-1, 28, 28) if array.ndim == 2 else array[:10].astype(np.uint8)
        content = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes()
        (server / f"{name}.gz").write_bytes(gzip.compress(content))
        checksums[name] = hashlib.md5(content).hexdigest()
        resources.append(
            (f"{name}.gz", hashlib.md5((server / f"{name}.gz").read_bytes()).hexdigest())
        )
    monkeypatch.setitem(
        mnist_files.SOURCES, "mnist", mnist_files.Source("MNIST", 10, (*checksums.values(),))
    )
    monkeypatch.setattr(MNIST, "resources", resources)


@pytest.mark.usefixtures("tiny_mnist")
def test_download(tmp_path):
    loaded = load_mnist(tmp_path / "é data")
    assert np.array_equal(loaded.test_inputs, load_embedded_digits().test_inputs[:10])


@pytest.mark.usefixtures("tiny_mnist")
def test_next_mirror_is_tried_after_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(mnist_files, "DOWNLOAD_TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        MNIST.mirrors.insert(0, f"http://127.0.0.1:{silent.getsockname()[1]}/")
        assert len(load_mnist(tmp_path).train_labels) == 10


@pytest.mark.usefixtures("tiny_mnist")
def test_archives_are_read_without_download(tmp_path, server):
    raw = tmp_path / "MNIST" / "raw"
    raw.parent.mkdir()
    server.rename(raw)
    assert len(load_mnist(tmp_path).train_labels) == 10


@pytest.mark.usefixtures("tiny_mnist")
def test_old_processed_directory_is_not_read(tmp_path):
    (tmp_path / "MNIST" / "processed").mkdir(parents=True)
    for name in ("training.pt", "test.pt"):
        torch.save(
            (torch.zeros(10, 28, 28), torch.zeros(10)), tmp_path / "MNIST" / "processed" / name
        )
    assert np.array_equal(
        load_mnist(tmp_path).train_inputs, load_embedded_digits().train_inputs[:10]
    )


def test_failed_download_names_directory(tmp_path, server):
    with pytest.raises(UnavailableError, match=r"train-images-idx3-ubyte.*MNIST.raw"):
        load_mnist(tmp_path)


@pytest.mark.parametrize("name", ["t10k-labels-idx1-ubyte", "train-images-idx3-ubyte.gz"])
def test_other_files_under_same_names_are_refused_and_kept(name, tmp_path, server):
    file = tmp_path / "MNIST" / "raw" / name
    file.parent.mkdir(parents=True)
    file.write_bytes(b"shirts")
    with pytest.raises(WrongDataError, match=f"{name} is not MNIST's.*Fashion-MNIST"):
        load_mnist(tmp_path)
    assert file.read_bytes() == b"shirts"


@pytest.mark.parametrize("directory", [".", "raw", "MNIST"])
def test_another_layout_is_named(directory, tmp_path, server):
    (tmp_path / directory).mkdir(exist_ok=True)
    (tmp_path / directory / "train-images.idx3-ubyte").touch()
    with pytest.raises(WrongDataError, match="belong in"):
        load_mnist(tmp_path)


def test_no_embedded_test_image_is_training_image():
    data = load_embedded_digits()
    assert (data.train_inputs.shape, data.test_inputs.shape) == ((16_384, 784), (5000, 784))
    assert not set(map(bytes, data.train_inputs)) & set(map(bytes, data.test_inputs))


@pytest.mark.skipif("MNIST_ROOT" not in os.environ, reason="set MNIST_ROOT to torchvision's root")
def test_embedded_digits_against_all_of_mnist():
    whole, part = load_mnist(Path(os.environ["MNIST_ROOT"])), load_embedded_digits()
    assert (len(whole.train_labels), len(whole.test_labels)) == (55_000, 10_000)
    for split in ("train", "test"):
        actual, expected = (
            {
                (bytes(x), int(y))
                for x, y in zip(
                    getattr(dataset, f"{split}_inputs"),
                    getattr(dataset, f"{split}_labels"),
                    strict=True,
                )
            }
            for dataset in (part, whole)
        )
        assert actual <= expected
