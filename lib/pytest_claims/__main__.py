"""Render or compare stored JSON reports, with no computation."""

import argparse
import sys
from pathlib import Path

from pytest_claims.reports import files, terminal
from pytest_claims.reports.diff import compare_reports
from pytest_claims.reports.loading import load_report


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m pytest_claims", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    render = commands.add_parser("render", help="write one page of reports, or print it")
    render.add_argument("reports", type=Path, nargs="+", metavar="report")
    render.add_argument("--html", type=Path, metavar="FILE")
    render.add_argument("--markdown", type=Path, metavar="FILE")
    render.add_argument("--figures", type=Path, metavar="DIR")
    diff = commands.add_parser("diff", help="print what changed as Markdown; exit 1 if anything")
    diff.add_argument("old", type=Path)
    diff.add_argument("new", type=Path)
    return parser


def render_report(arguments: argparse.Namespace) -> int:
    reports = [load_report(file) for file in arguments.reports]
    kinds = "html", "markdown", "figures"
    paths = {kind: path for kind in kinds if (path := vars(arguments)[kind])}
    if {*map(Path.resolve, paths.values())} & {*map(Path.resolve, arguments.reports)}:
        raise ValueError("each output needs a path of its own, apart from the reports'")
    files.require_writable(paths, "--")
    for kind, path in paths.items():
        files.write_report(kind, reports, path)
    if not paths:
        results = list(files.index_results(reports).values())
        print("\n".join(line for line, _ in terminal.format_summary(results, is_verbose=True)))
    return 0


def print_diff(arguments: argparse.Namespace) -> int:
    comparison = compare_reports(load_report(arguments.old), load_report(arguments.new))
    print(files.render_template("diff", **comparison._asdict()))
    return 1 if comparison.differences else 0


def main() -> int:
    parser = build_parser()
    arguments = parser.parse_args()
    terminal.enable_ascii_fallback()
    try:
        return render_report(arguments) if arguments.command == "render" else print_diff(arguments)
    except (ValueError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except (ArithmeticError, LookupError, TypeError) as error:
        # The schema checks the type of each value, but not that the values agree with each other.
        parser.exit(2, f"error: a report is damaged, since its values give {error!r}\n")


if __name__ == "__main__":
    sys.exit(main())
