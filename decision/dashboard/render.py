"""Templates and static files. Every value from the store is escaped."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from decision.core.vocabulary import SKIPS, Reason
from decision.dashboard import charts, formats
from decision.dashboard.case_lines import fact_lines, result_lines
from decision.dashboard.grid import grid
from decision.dashboard.league import league_chart
from decision.dashboard.links import subject_link
from decision.evidence.sums import LOST
from decision.evidence.wording import amount, unit

_FILTERS = (
    *("number", "short", "percent", "milliseconds", "money"),
    *("moment", "field_time", "ago", "band", "answers", "step", "headline", "wrappable"),
)
_ASSETS = {
    "app.css": ("text/css", ["base.css", "evidence.css", "pages.css", "cases.css"]),
    "app.js": ("text/javascript", ["app.js"]),
    "icon.svg": ("image/svg+xml", ["icon.svg"]),
}


class Asset(NamedTuple):
    text: str
    media_type: str
    digest: str
    """Part of its address, so that a browser may keep it for ever."""


@cache
def assets() -> dict[str, Asset]:
    folder, found = files(__package__) / "static", {}
    for name, (media_type, parts) in _ASSETS.items():
        text = "".join((folder / part).read_text("utf-8") for part in parts)
        found[name] = Asset(text, media_type, hashlib.sha256(text.encode()).hexdigest()[:12])
    return found


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {name: getattr(formats, name) for name in _FILTERS}
    environment.filters["points"] = lambda gain, cost=False: amount(gain, cost).replace("-", "−")
    environment.globals |= {
        "assets": assets(),
        "charts": charts,
        "grid": grid,
        "league_chart": league_chart,
        "fact_lines": fact_lines,
        "result_lines": result_lines,
        "subject_link": subject_link,
        "MEANINGS": formats.MEANINGS,
        "LOST": LOST,
        "unit": unit,
        "REASONS": {reason: reason for reason in Reason if reason not in SKIPS},
    }
    return environment
