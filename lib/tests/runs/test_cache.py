import marshal
import pickle
import zipfile

import numpy as np
import pytest

from pytest_claims.cache.storage import Cache
from pytest_claims.runs.calls import Draw
from pytest_claims.runs.errors import CorruptEntryError
from pytest_claims.runs.values import decode, encode

KEY = "a" * 32


def save_value(cache, value, key=KEY, seconds=1.0):
    cache.save_draws(key, {("draw", 0): Draw(encode(value), True, (), {}, seconds, 0.0)})
    (file,) = (cache.directory / key).iterdir()
    return file


def test_no_damage_to_entry_changes_its_value(tmp_path):
    cache, value = Cache(tmp_path), np.arange(5.0)
    file = save_value(cache, value)
    content = file.read_bytes()
    assert len(cache.load_draws(KEY)) == 1
    for index in range(len(content)):
        flipped = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for damaged in (content[:index], flipped):
            file.write_bytes(damaged)
            for draw in cache.load_draws(KEY).values():
                assert np.array_equal(decode(draw.value), value)


def test_entry_under_another_key_is_ignored(tmp_path):
    save_value(cache := Cache(tmp_path), 1.0).parent.rename(tmp_path / ("b" * 32))
    assert not cache.load_draws("b" * 32)


def test_loading_unpickles_nothing(tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    with zipfile.ZipFile(save_value(Cache(tmp_path), 1.0), "w") as archive:
        archive.writestr("draws", pickle.dumps(CreatesFile()))
    assert not Cache(tmp_path).load_draws(KEY)
    assert not (tmp_path / "created").exists()


def test_large_array_is_read_on_access(tmp_path):
    file = save_value(cache := Cache(tmp_path), {"large": np.ones(10_000)})
    (draw,) = cache.load_draws(KEY).values()
    assert decode(draw.value)["large"].sum() == 10_000
    file.unlink()
    with pytest.raises(CorruptEntryError):
        decode(draw.value)


def test_memory_error_does_not_delete_entry(tmp_path, monkeypatch):
    def raise_memory_error(content):
        raise MemoryError

    file = save_value(cache := Cache(tmp_path), 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(marshal, "loads", raise_memory_error)
        with pytest.raises(MemoryError):
            cache.load_draws(KEY)
    assert file.exists()


def test_pruning_keeps_expensive_runs_and_foreign_files(tmp_path):
    cache = Cache(tmp_path)
    for letter, seconds in (("a", 1), ("b", 600), ("c", 1)):
        save_value(cache, np.zeros(1000), letter * 32, seconds)
    (tmp_path / "thesis.run").write_text("mine" * 5000)
    cache.prune(10_000)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b" * 32, "thesis.run"]


def test_unwritable_cache_keeps_draws_in_memory(tmp_path):
    (tmp_path / "file").touch()
    cache, draws = Cache(tmp_path / "file" / "cache"), {0: Draw(1.0, True, (), {}, 1, 0)}
    with pytest.warns(UserWarning, match="full or read-only"):
        cache.save_draws(KEY, draws)
    assert cache.load_draws(KEY) == draws
    assert cache.try_lock(KEY) is not None
