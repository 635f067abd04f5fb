"""One request, and the part of the store that its viewer may see. All reading starts here."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from starlette.exceptions import HTTPException

from decision.core.clock import HOUR_US, Clock, from_micros, parse_moment, to_micros
from decision.core.record import Declaration
from decision.core.settings import Section, suggestion
from decision.core.slug import slug
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.dashboard.access import Viewer
from decision.dashboard.inputs import Range
from decision.dashboard.links import Links
from decision.evidence.model import Judgment, Summary
from decision.evidence.report import VERSIONS_SHOWN, build_report, build_summary
from decision.evidence.scope import Window
from decision.evidence.verdict import judgment_of
from decision.rollout.advice import Audience
from decision.rollout.report import StatedReport, with_state
from decision.rollout.status import Fleet, ScenarioStatus
from decision.store import catalog
from decision.store.db.database import Database

Q = TypeVar("Q", bound=Section, covariant=True)

_LAST_HOUR = to_micros(datetime.max.replace(tzinfo=UTC)) // HOUR_US


@dataclass(frozen=True)
class PageRequest(Generic[Q]):
    db: Database
    clock: Clock
    viewer: Viewer
    links: Links
    path: dict[str, str]
    query: Q
    body: dict[str, Any]
    is_api: bool
    signed_in: bool
    browser: str
    """Tells apart two people who come in under one name. Empty for a program."""

    @cached_property
    def workspace(self) -> str | None:
        """The one to read, or `None` for all.

        Pages start on all of them, which is what a rollout is judged by. The API starts on the
        default one, as `layer.report` does.
        """
        asked, allowed = self._range.workspace, self.viewer.allowed
        if allowed is None:
            return DEFAULT_WORKSPACE if asked is None and self.is_api else asked or None
        if asked and asked not in allowed:
            raise HTTPException(403, "You are not allowed to see this workspace.")
        if asked == "" and allowed[1:]:
            raise HTTPException(403, "You may see your workspaces one at a time; name one.")
        return asked or allowed[0]

    @property
    def since(self) -> datetime | None:
        return self._moment(self._range.since)

    @property
    def until(self) -> datetime | None:
        return self._moment(self._range.until)

    @property
    def window(self) -> Window:
        return Window(
            workspace=self.workspace, since=self.since, until=self.until, clock=self.clock
        )

    def workspaces(self) -> list[str]:
        return self.viewer.allowed or catalog.workspaces(self.db, self.scenario_if_any)

    @cached_property
    def scenarios(self) -> list[str]:
        """Even a scenario's name is kept from a viewer whose workspaces never called it."""
        return catalog.scenarios(self.db, self.viewer.allowed)

    @cached_property
    def scenario(self) -> str:
        """The one in the path."""
        asked = self.path["scenario"]
        for name in self.scenarios:
            if slug(name) == asked:
                return name
        advice = suggestion(asked[:200], self.scenarios)
        raise HTTPException(404, f"There is no scenario {asked[:200]!r}; {advice}")

    @property
    def scenario_if_any(self) -> str | None:
        return self.scenario if "scenario" in self.path else None

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.db, self.scenario_if_any, clock=self.clock)

    @cached_property
    def version(self) -> str | None:
        """The one that was asked for, by its hash or by its candidate's name."""
        version, name = (getattr(self.query, key, None) for key in ("version", "candidate"))
        return version or (name and catalog.named(self.db, self.scenario, name).version)

    @cached_property
    def declared(self) -> Declaration:
        """The version that was asked for, or else the one that `decision status` speaks of."""
        if self.version is None:
            return self.fleet.declared(self.scenario)
        return catalog.current(self.db, self.scenario, self.version)

    def summary(self, declared: Declaration) -> Summary:
        return build_summary(self.db, declared, only_version=not self.is_api, **self.window)

    def judgment(self, *, of_the_gate: bool = False) -> Judgment:
        """The verdict without the counts. The gate's is over all workspaces, for who sees them."""
        workspace = None if of_the_gate and self.viewer.sees_fleet else self.workspace
        return judgment_of(self.db, self.declared, workspace)

    def report(self) -> tuple[StatedReport, ScenarioStatus]:
        """A page counts the version that it judges. The API counts as `layer.report` does."""
        version, only = self.declared.version, self.version is not None or not self.is_api
        most = None if self.is_api else VERSIONS_SHOWN
        report = build_report(
            self.db,
            self.scenario,
            version=version,
            only_version=only,
            most_versions=most,
            **self.window,
        )
        status = self.status(self.declared, report)
        return with_state(report, status), status

    def status(
        self, declared: Declaration, seen: Judgment | None = None, *, of_the_gate: bool = False
    ) -> ScenarioStatus:
        """What the workspace in view is served, and what this viewer should do next."""
        viewer = self.viewer
        workspace = None if of_the_gate and viewer.sees_fleet else self.workspace
        audience = Audience(workspace, viewer.sees_fleet, viewer.read_only)
        return self.fleet.status(declared, seen, audience)

    def links_to(self, declared: Declaration) -> Links:
        """Links that stay with this version, where there is another."""
        if len(self.fleet.versions(declared.scenario)) == 1:
            return self.links
        return replace(self.links, query={**self.links.query, "version": declared.version})

    def on_whole_hours(self) -> "PageRequest[Q]":
        """The range widened, in its links too: part of an hour is counted from its records."""
        wider = {}
        for name, moment, sign in (("since", self.since, 1), ("until", self.until, -1)):
            if moment is not None and (micros := to_micros(moment)) % HOUR_US:
                hour = min(sign * (sign * micros // HOUR_US), _LAST_HOUR)
                wider[name] = from_micros(hour * HOUR_US).isoformat(timespec="minutes")[:16]
        links = replace(self.links, query={**self.links.query, **wider})
        return replace(self, query=self.query.model_copy(update=wider), links=links)

    def require_fleet(self) -> None:
        if not self.viewer.sees_fleet:
            raise HTTPException(403, "This covers every workspace, and you may see only your own.")

    def require_writing(self) -> None:
        if self.viewer.read_only:
            raise HTTPException(403, "You may read this dashboard, but not change anything.")

    @property
    def _range(self) -> Range:
        return self.query if isinstance(self.query, Range) else Range()

    def _moment(self, text: str | None) -> datetime | None:
        if text is None:
            return None
        moment = parse_moment(text, self.clock)
        # An age in hours or more starts on the hour, so the rollup alone can answer.
        return moment.replace(minute=0, second=0, microsecond=0) if text[-1] in "hdw" else moment
