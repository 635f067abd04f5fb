"""Addresses of the dashboard's own pages, under any prefix, and of subjects in the host."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from decision.core.slug import slug

PICKERS = ("workspace", "since", "until")
_PLACE_IN_REVIEW = ("after", "last", "again", "correct", "settling", "done")


def subject_link(template: str | None, subject: str | None, workspace: str) -> str | None:
    """The policy holds the template to http and https; quoting keeps a subject in its place."""
    if not template or not subject or not subject.strip("."):
        return None
    filled = template.replace("{workspace}", quote(workspace, safe=""))
    return filled.replace("{subject}", quote(subject, safe=""))


@dataclass(frozen=True, slots=True)
class Links:
    """Each link keeps the pickers of the page that it is on. `None` takes a parameter off."""

    root: str
    path: str
    query: Mapping[str, str]

    def to(self, path: str = "", /, **params: object) -> str:
        kept = {name: self.query[name] for name in PICKERS if name in self.query}
        return _address(f"{self.root}/{path}", kept | params)

    def scenario(self, name: str, page: str = "", /, **params: object) -> str:
        names = () if "version" in params or "candidate" in params else ("version", "candidate")
        version = {name: self.query.get(name) for name in names}
        return self.to(f"scenarios/{slug(name)}{page and '/'}{page}", **version | params)

    def here(self, **params: object) -> str:
        """This page with other parameters, from its start."""
        return _address(self.root + self.path, self.others() | params)

    def others(self, *names: str) -> dict[str, object]:
        """The parameters that a form which sets `names` must carry along."""
        left_out = {*names, "older", "newer", *_PLACE_IN_REVIEW}
        return {name: value for name, value in self.query.items() if name not in left_out}

    def plain(self, path: str) -> str:
        return quote(f"{self.root}/{path}")


def _address(path: str, params: Mapping[str, object]) -> str:
    query = urlencode({name: value for name, value in params.items() if value is not None})
    return f"{quote(path)}{query and '?'}{query}"
