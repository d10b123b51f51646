"""The seeded loop that executes draws, in pytest's process and in workers alike.

Each draw runs once, in order. It must not modify a variable that existed before it.
"""

import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import starmap
from typing import Any

import numpy as np

from pytest_claims.runs.calls import Call, Draw, Job
from pytest_claims.runs.errors import RUN_NOTE_PREFIX, DependentDrawsError, RunError
from pytest_claims.runs.seeding import derive_seed
from pytest_claims.runs.values import encode
from pytest_claims.setups.tracking import FieldUsage, track_fields
from pytest_claims.state import generators
from pytest_claims.state.files import SharedFiles, observe_files
from pytest_claims.state.interception import intercept_imports
from pytest_claims.state.origins import is_local
from pytest_claims.state.reach import select_variables
from pytest_claims.state.settings import ProcessSettings, limit_threads
from pytest_claims.state.snapshot import Snapshot, list_keys

__tracebackhide__ = True


def take_snapshots(calls: Sequence[Call], allow_modified: Collection[str]) -> None:
    """Consecutive calls of the same code share its snapshot, and large data is hashed once."""
    large_nodes: dict[int, Any] = {}
    code = None
    for call in calls:
        if not call.snapshots:
            roots = select_variables(parts := call.name_parts(), parts, parts)
            arguments = Snapshot(roots, allow_modified, large_nodes, is_transitive=False)
            if code is None or code.root_keys != list_keys(arguments.pending):
                code = Snapshot(arguments.pending, allow_modified, large_nodes)
            call.snapshots = arguments, code
        code = call.snapshots[-1]


class DrawLoop:
    """Executes the jobs of one request."""

    def __init__(self, allow_modified: Collection[str] = ()) -> None:
        self.allow_modified, self.files = allow_modified, SharedFiles()
        # Of the user's modules that the draws have imported.
        self.module_snapshots: list[Snapshot] = []
        self.is_first_draw = True

    def execute(self, jobs: Sequence[Job]) -> None:
        take_snapshots([job.call for job in jobs], self.allow_modified)
        with ExitStack() as self.request_stack:
            self.request_stack.enter_context(generators.isolate_global_generators())
            self.request_stack.enter_context(np.errstate())
            self.prepare_libraries()
            self.settings = ProcessSettings()
            for job in jobs:
                usage: FieldUsage = {}
                classes = [cls for part in job.call.snapshots for cls in part.setup_classes]
                # `was_used` is slow, and the draws of a measure are not checked for independence.
                self.uses_seed, positions = bool(job.batch.inputs), job.list_missing()
                # A change is refused early, and also if a second draw would undo it.
                first_count = int(self.is_first_draw or len(jobs) > 1)
                for part in filter(None, (positions[:first_count], positions[first_count:])):
                    with self.watch_draws(job.call), track_fields(usage, classes):
                        for position in part:
                            job.draws[position] = self.execute_draw(job, position, usage)
                    if job is not jobs[-1] or part[-1] != positions[-1]:
                        self.require_unmodified([job], skip_large=not self.is_first_draw)
                    self.is_first_draw = False
        self.require_unmodified(jobs, skip_large=False)

    def prepare_libraries(self) -> None:
        limit_threads(self.request_stack)
        generators.record_torch_seeds(self.request_stack)

    @contextmanager
    def watch_draws(self, call: Call) -> Iterator[None]:
        with ExitStack() as self.draw_stack:
            for watched in (*call.snapshots, *self.module_snapshots):
                self.draw_stack.enter_context(watched.watch_caches())
            self.draw_stack.enter_context(observe_files(self.files.record_access))
            self.draw_stack.enter_context(intercept_imports(self.exclude_import))
            yield

    def execute_draw(self, job: Job, position: int, usage: FieldUsage) -> Draw:
        call, (stream, seed_indices, inputs) = job.call, job.batch
        self.files.start_draw()
        self.generators = generators.DrawGenerators(derive_seed(stream, seed_indices[position]))
        try:
            rng = self.generators.rng
            value = encode(call.function(*call.args, *inputs[position : position + 1], rng))
        except (Exception, SystemExit) as error:
            index = seed_indices[position]
            label = f"draw {index[1]}" if isinstance(index, tuple) else f"replicate {index}"
            error.add_note(note := f"{RUN_NOTE_PREFIX}{call}, {label}")
            if isinstance(error, SystemExit):
                raise RunError(f"SystemExit: {error}\n{note}") from error
            raise
        finally:
            self.settings.restore()
        reseeds = tuple(dict.fromkeys(starmap("{}({})".format, self.generators.list_reseeds())))
        self.uses_seed = self.uses_seed or self.generators.was_used()
        new_files, end_time = self.files.finish_draw(), time.time()
        seconds = end_time - self.files.draw_time
        return Draw(value, self.uses_seed, reseeds, usage, seconds, end_time, new_files)

    @contextmanager
    def exclude_import(self) -> Iterator[None]:
        """Treat an import inside a draw as if it had preceded all draws."""
        known_names = set(sys.modules)
        with generators.restore_global_generators(), self.settings.keep_changes():
            yield
            self.generators.seed_new_libraries()
        self.prepare_libraries()
        modules = {n: sys.modules[n] for n in sys.modules.keys() - known_names if is_local(n)}
        roots = select_variables(modules, modules, modules)
        with track_fields({}):
            self.module_snapshots.append(Snapshot(roots, self.allow_modified, {}))
        self.draw_stack.enter_context(self.module_snapshots[-1].watch_caches())

    def require_unmodified(self, jobs: Sequence[Job], *, skip_large: bool) -> None:
        large_nodes: dict[int, Any] = {}
        names = []
        snapshots = dict.fromkeys(part for job in jobs for part in job.call.snapshots)
        for snapshot in (*snapshots, *self.module_snapshots):
            names += snapshot.list_modified(snapshot.large_nodes if skip_large else large_nodes)
        files = {os.path.basename(path): path for path in self.files.list_modified()}
        files = {name: path for name, path in files.items() if name not in self.allow_modified}
        if names := list(dict.fromkeys([*names, *files])):
            subjects = (f"the file {files[n]}" if n in files else f"`{n}`" for n in names[:5])
            raise DependentDrawsError(
                f"a draw of {jobs[0].call.name} modifies {', '.join(subjects)}, which existed "
                "before it, so later draws would depend on it. Create or copy it inside the "
                "function, and return what the test needs. If no result depends on the change, "
                f"state @claim(..., allow_modified={[*self.allow_modified, *names]})"
            )
