"""A report as one page that needs nothing else: no script, no server, no other file."""

from pathlib import Path

from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import InputError, missing_extra
from decision.rollout.report import StatedReport


def write_page(report: StatedReport, path: str | Path) -> None:
    """It holds the report's figures, and no record or subject."""
    try:
        from decision.dashboard.render import render
    except ModuleNotFoundError as error:
        raise missing_extra("an HTML report", "dashboard") from error
    page = render("standalone.html", report=report, links=None, now=SYSTEM_CLOCK.now())
    try:
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
