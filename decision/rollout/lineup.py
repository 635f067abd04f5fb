"""Which candidates run side by side, and who of them serves which units."""

from collections.abc import Iterable, Mapping, Sequence

from decision.core.record import Declaration, candidate_of
from decision.core.settings import MAIN
from decision.core.vocabulary import Mode
from decision.store import catalog
from decision.store.control import Control, Ramp, Rollout
from decision.store.db.database import Database


class Lineup:
    """A scenario's versions, the one last declared first. Candidates go by their hashes."""

    def __init__(self, known: Sequence[Declaration]) -> None:
        self.known, self.main = known, known[0]
        self.deployed = self._with(self.main)

    def live(self, workers: Iterable[catalog.Worker]) -> set[str]:
        """Those that were last deployed, or still run."""
        return {*self.deployed, *(candidate_of(one.version) for one in workers)}

    def beside(
        self, db: Database, declared: Declaration, workers: Iterable[catalog.Worker]
    ) -> dict[str, Declaration]:
        """The version, and those that it shares calls with. Two main ones never do.

        A job with older code may have declared the main one last, without its challengers.
        """
        found = self.deployed
        if declared.candidate not in found:
            found = {one.candidate: one for one in catalog.beside(db, declared)}
        role, running = found[declared.candidate].candidate_name, {w.version for w in workers}
        live = [one for one in reversed(self.known) if one.version in running or one is self.main]
        return {d.candidate: d for d in live if {role, d.candidate_name} != {MAIN}} | found

    def rollouts(self, controls: Mapping[str, Control]) -> tuple[Rollout, ...]:
        """Until its first change, a scenario that is ACTIVE by configuration serves `main`."""
        if own := controls.get(self.main.scenario):
            return own.rollouts
        return (Rollout(self.main.candidate, 100.0),) if self.main.mode is Mode.ACTIVE else ()

    def has_replaced(self, ramp: Ramp) -> bool:
        """Whether code without the ramp's version has been declared since the ramp began."""
        new = [one for one in self.known if one.candidate not in ramp.known]
        mains = [one for one in new if one.candidate_name == MAIN and one.mode is not Mode.OFF]
        return any(ramp.version not in self._with(one) for one in [self.main, *mains])

    def name_of(self, version: str) -> str:
        """For messages. Only a scenario with challengers has a use for names."""
        code = candidate_of(version)
        if code in self.deployed and len(self.deployed) > 1:
            return f"{self.deployed[code].candidate_name} ({code})"
        return f"version {code}"

    def describe(self, rollouts: Sequence[Rollout]) -> str:
        """Who gets what, in a sentence."""
        parts: list[str] = []
        covered, limited = 0.0, False
        for one in rollouts:
            name = self.name_of(one.version)
            if limited or one.workspaces:
                left = ", where no later rollout reaches" if parts else ""
                share = share_of(one.percent, one.workspaces) + "," * bool(one.workspaces)
                parts.append(f"{share} get {name}{left}")
                limited = True
            elif one.percent > covered:
                parts.append(f"{share_of(one.percent - covered)} get {name}")
                covered = one.percent
        if not parts:
            return "Callers get the baseline, and the new logic runs beside it."
        rest = "" if covered >= 100 else " The others get the baseline."
        return f"{'; '.join(parts)}.{rest}"

    def _with(self, main: Declaration) -> dict[str, Declaration]:
        return {one.candidate: one for one in catalog.candidates(self.known, main).values()}


def share_of(percent: float, workspaces: Iterable[str] | None = None) -> str:
    where = f", only in {', '.join(sorted(workspaces))}" if workspaces else ""
    return f"{round(percent, 2):g}% of units{where}"


def displaced(wanted: Rollout, rollouts: Sequence[Rollout]) -> set[str | None]:
    """The other versions that now serve any of the units it covers. `None` is the legacy code."""
    named = {name for one in rollouts for name in one.workspaces or ()}
    edges = {0.0, *(one.percent for one in rollouts if one.percent < wanted.percent)}
    return {
        next((one.version for one in rollouts if _covers(one, workspace, edge)), None)
        for workspace in wanted.workspaces or (*named, None)
        for edge in edges
    } - {wanted.version}


def _covers(rollout: Rollout, workspace: str | None, place: float) -> bool:
    return place < rollout.percent and (not rollout.workspaces or workspace in rollout.workspaces)
