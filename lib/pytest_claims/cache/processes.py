"""The lifetime of worker processes, and the resources that a forked one inherits."""

import os
import signal
import stat
import threading
import time
from contextlib import suppress

import psutil

from pytest_claims.runs.errors import RunError


def terminate_descendants(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for descendant in process.children(recursive=True):
            with suppress(psutil.Error):
                descendant.terminate()


def has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def exit_with_process(process_id: int) -> None:
    """End the current process when the given one ends, even by `kill -9`."""
    watched = psutil.Process(process_id)

    def wait_and_exit() -> None:
        # On Windows, a process keeps its parent's id when the parent ends.
        with suppress(psutil.Error):
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        terminate_descendants(psutil.Process())
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def measure_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a process and all its descendants, the finished ones included."""
    seconds = 0.0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                times = member.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def reopen_inherited_files() -> None:
    """Give each readable file its own offset, which a fork shares with its parent and siblings."""
    import fcntl

    # pytest captures output in files, which all processes must write in sequence.
    output_files = [os.fstat(descriptor) for descriptor in (1, 2)]
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The descriptor of the listing itself is closed by now.
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            is_output = any(os.path.samestat(status, output) for output in output_files)
            if stat.S_ISREG(status.st_mode) and not (flags & os.O_WRONLY or is_output):
                mode = flags & (os.O_RDWR | os.O_APPEND)
                reopened = os.open(f"/proc/self/fd/{descriptor}", mode)
                os.lseek(reopened, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(reopened, descriptor, inheritable=os.get_inheritable(descriptor))
                os.close(reopened)


def describe_exit_code(exit_code: int) -> str:
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"


def build_crash_error(cause: str) -> RunError:
    if "SIGKILL" in cause:
        return RunError(
            f"a worker process was killed, perhaps for lack of memory: {cause}. Run again, with "
            "fewer --claims-jobs if memory is short"
        )
    return RunError(f"a worker process crashed: {cause}")
