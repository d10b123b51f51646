"""The defaults that pytest's options and `Session` share."""

from pathlib import Path

from platformdirs import user_cache_path

ERROR_RATE = 0.001
CACHE_GB = 5


def get_default_directory(name: str) -> Path:
    return user_cache_path("pytest-claims") / name
