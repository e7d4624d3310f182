"""Writes a run's report, from what the run has stored."""

from collections.abc import Sequence

import tyro

from unmirage.run import Run


def report(run: str, /) -> None:
    """Writes RUN/report.html, and each table of results as Markdown and CSV beside it.

    Args:
        run: The folder or URI of a run that has been evaluated.
    """
    from unmirage.report.page import write_report

    print(write_report(Run.open(run)))


def main(argv: Sequence[str]) -> None:
    tyro.cli(report, args=argv, prog="unmirage report")
