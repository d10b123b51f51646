"""The report files. Each is rendered from the same record that the JSON report holds."""

import json
import platform
import re
import subprocess
import time
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path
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
        error_rate=results[0]["error_rate"],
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


def write_report(kind: str, report: Report, path: Path) -> None:
    """Replace the file in one step, so that the last good report survives any failure."""
    if kind == "figures":
        from pytest_claims.reports import exports

        exports.export_results(report["results"], path)
        return
    if kind == "json":
        content = json.dumps(report, ensure_ascii=False, allow_nan=False, indent=1) + "\n"
    else:
        content = render_template(kind, **report)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_text(content, encoding="utf-8")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
