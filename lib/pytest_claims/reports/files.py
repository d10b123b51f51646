"""The report files. Each is rendered from the same record that the JSON report holds."""

import json
import platform
import re
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from pytest_claims.reports import text
from pytest_claims.verification.schema import FORMAT, Report, ResultRecord, Verdict

REPORTED_LIBRARIES = ("numpy", "scipy", "numba", "torch")


def get_commit(root: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(
            command, cwd=root, text=True, stderr=subprocess.DEVNULL
        ).strip()
    return None


def get_version(distribution_name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution_name)
    return None


def build_report(results: list[ResultRecord], seed: int, root: Path, start_time: float) -> Report:
    devices = {
        str(r["setup"].get("device", "cpu")) for r in results if r["verdict"] != Verdict.NOT_RUN
    }
    environment = {
        "python": platform.python_version(),
        **{name: get_version(name) for name in REPORTED_LIBRARIES},
        "platform": f"{platform.system()} {platform.machine()}",
        "device": ", ".join(sorted(devices)) or "cpu",
        "commit": get_commit(root),
    }
    return Report(
        format=FORMAT,
        seed=seed,
        environment=environment,
        seconds=round(time.time() - start_time, 1),
        results=results,
    )


def escape_markdown(value: object) -> str:
    """Return text that stays text in a table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@:]", r"\\\g<0>", " ".join(str(value).split()))


def render_template(name: str, **context: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_claims.reports"),
        autoescape=name == "html",
        finalize=None if name == "html" else escape_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    if name == "html":
        from pytest_claims.reports import drawing, markup

        context |= {"drawing": drawing, "markup": markup}
    return environment.get_template(f"{name}.jinja").render(context, text=text)


def index_results(reports: Sequence[Report]) -> dict[tuple[str, str, bool], ResultRecord]:
    """Index the results by id, scale and control. A later report overrides an earlier one."""
    return {(r["id"], r["scale"], r["control"]): r for report in reports for r in report["results"]}


def render_page(kind: str, reports: Sequence[Report]) -> str:
    """A control whose claim is in the reports is shown as a part of that claim."""
    indexed = index_results(reports)
    controls = {key[:2]: r for key, r in indexed.items() if key[2] and (*key[:2], False) in indexed}
    results = [r for key, r in indexed.items() if not (key[2] and key[:2] in controls)]
    return render_template(kind, reports=reports, results=results, controls=controls)


def require_writable(paths: Mapping[str, Path], option_prefix: str) -> None:
    """Refuse the paths of the reports, by kind, before any work starts."""
    if len({*map(Path.resolve, paths.values())}) < len(paths):
        raise ValueError("each report needs a file of its own")
    for kind, path in paths.items():
        file = path / "figure.pdf" if kind == "figures" else path
        try:
            # Reports are renamed into place, which would destroy a device or a pipe.
            if file.exists() and not file.is_file():
                raise OSError("it is not a regular file")
            file.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=file.parent).close()
        except OSError as error:
            raise ValueError(f"{option_prefix}{kind}: cannot write {file}: {error}") from error


def write_report(kind: str, reports: Sequence[Report], path: Path) -> None:
    """Replace the file in one step, so that the last good report survives any failure."""
    if kind == "figures":
        from pytest_claims.reports import exports

        exports.export_results([*index_results(reports).values()], path)
        return
    if kind == "json":
        content = json.dumps(reports[0], ensure_ascii=False, allow_nan=False, indent=1) + "\n"
    else:
        content = render_page(kind, reports)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_text(content, encoding="utf-8")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
