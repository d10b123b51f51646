"""The settings of a process that training scripts change and do not undo."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any

# In torch 2.9 and later. A parent comes before the settings that inherit from it.
PRECISION_DEFAULTS = {
    f"{owner}fp32_precision": "tf32" if owner in ("cudnn.conv.", "cudnn.rnn.") else "none"
    for owner in ("", "cudnn.", "cuda.matmul.", "cudnn.conv.", "cudnn.rnn.", "mkldnn.matmul.")
}
BACKEND_DEFAULTS = {"cudnn.enabled": True, "cudnn.benchmark": False, "cudnn.deterministic": False}
BACKEND_DEFAULTS |= {"cudnn.allow_tf32": True, "mkldnn.enabled": True}
# By the function that sets it: the function that returns it, and its default.
TORCH_FUNCTIONS = {
    "set_default_dtype": ("get_default_dtype", "torch.float32"),
    "set_default_device": ("get_default_device", "cpu"),
    "set_grad_enabled": ("is_grad_enabled", True),
    "set_anomaly_enabled": ("is_anomaly_enabled", False),
    "use_deterministic_algorithms": ("are_deterministic_algorithms_enabled", False),
    "set_float32_matmul_precision": ("get_float32_matmul_precision", "highest"),
}
TORCH_DEFAULTS = {name: default for name, (_, default) in TORCH_FUNCTIONS.items()}
TORCH_DEFAULTS |= PRECISION_DEFAULTS | BACKEND_DEFAULTS


@cache
def get_accessors(torch: Any) -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    accessors = {
        name: (getattr(torch, getter), getattr(torch, name))
        for name, (getter, _) in TORCH_FUNCTIONS.items()
    }
    for name in PRECISION_DEFAULTS | BACKEND_DEFAULTS:
        path, _, attribute = f"backends.{name}".rpartition(".")
        if name in BACKEND_DEFAULTS or hasattr(torch.backends, "fp32_precision"):
            owner = attrgetter(path)(torch)
            accessors[name] = partial(getattr, owner, attribute), partial(setattr, owner, attribute)
    return accessors


def read_setting(getter: Callable[[], Any]) -> Any:
    try:
        return value if isinstance(value := getter(), bool) else str(value)
    except RuntimeError:  # The older precision settings raise while they differ from the newer.
        return None


def get_torch_settings() -> dict[str, Any]:
    accessors = get_accessors(torch) if (torch := sys.modules.get("torch")) else {}
    return {name: read_setting(getter) for name, (getter, _) in accessors.items()}


def list_changed_torch_settings() -> dict[str, Any]:
    return dict(sorted(get_torch_settings().items() - TORCH_DEFAULTS.items()))


def apply_torch_settings(settings: Mapping[str, Any]) -> None:
    if not (torch := sys.modules.get("torch")):
        return
    torch.set_num_threads(1)
    if (accessors := get_accessors(torch)) and get_torch_settings() == settings:
        return
    # The older precision settings can be read only after the newer, and overwrite them.
    for name in (*PRECISION_DEFAULTS, *TORCH_FUNCTIONS, *BACKEND_DEFAULTS, *PRECISION_DEFAULTS):
        if name in accessors and (value := settings.get(name)) is not None:
            getter, setter = accessors[name]
            if name in PRECISION_DEFAULTS and read_setting(getter) != value:
                setter("none")  # If that gives the value, it was inherited, and stays so.
            if read_setting(getter) != value:
                is_dtype = str(value).startswith("torch.")
                setter(getattr(torch, value[6:]) if is_dtype else None if value == "cpu" else value)


@lru_cache(maxsize=1)
def get_thread_controller(module_count: int) -> Any:
    """Finding the loaded libraries takes milliseconds, and they change only with an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def limit_threads(stack: ExitStack) -> None:
    """Sums depend on the number of threads, so every draw gets one, wherever it runs."""
    if torch := sys.modules.get("torch"):
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
    stack.enter_context(get_thread_controller(len(sys.modules)).limit(limits=1))


class ProcessSettings:
    """The environment, the working directory and torch's settings, as they were."""

    def __init__(self) -> None:
        self.environment, self.working_directory = dict(os.environ), os.getcwd()
        self.torch_settings = get_torch_settings()
        self.raw_environment: object = None

    def restore(self) -> None:
        # The public interface decodes each item, which takes longer than a short draw.
        if (raw_environment := vars(os.environ)["_data"]) != self.raw_environment:
            for name in os.environ.keys() - self.environment.keys():
                del os.environ[name]
            os.environ.update(self.environment.items() - os.environ.items())
            self.raw_environment = raw_environment.copy()
        try:
            is_moved = os.getcwd() != self.working_directory
        except OSError:  # The draw has removed its own working directory.
            is_moved = True
        if is_moved:
            os.chdir(self.working_directory)
        apply_torch_settings(self.torch_settings)

    @contextmanager
    def keep_changes(self) -> Iterator[None]:
        """What changes in this context holds for the later draws too."""
        before = ProcessSettings()
        yield
        after = ProcessSettings()
        for name in ("environment", "torch_settings"):
            vars(self)[name].update(vars(after)[name].items() - vars(before)[name].items())
        if after.working_directory != before.working_directory:
            self.working_directory = after.working_directory
        self.raw_environment = None
