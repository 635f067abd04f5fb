"""Where a version loses. It shows inputs' words, so it is for those who may see inputs."""

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.responses import Response

from decision.core import threads
from decision.dashboard.inputs import ScenarioQuery
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import json, page_for
from decision.evidence.weak_spots import can_search, weak_spots
from decision.evidence.weak_spots.model import WeakSpots
from decision.store.write.erasures import last_finished

# A mounted dashboard computes in the host's process: one small search at a time, and none twice.
_MOST_CALLS = 25_000
_searching = threads.Lock()
_found: TTLCache[object, WeakSpots] = TTLCache(maxsize=64, ttl=60)


def page(request: PageRequest[ScenarioQuery]) -> Response:
    _require_inputs(request)
    return page_for(request, "weak_spots.html", found=_search(request) if can_search() else None)


def listed(request: PageRequest[ScenarioQuery]) -> Response:
    _require_inputs(request)
    return json(_search(request).listed)


def _require_inputs(request: PageRequest[ScenarioQuery]) -> None:
    if not request.viewer.sees_inputs:
        raise HTTPException(403, "Weak spots show inputs, which you are not allowed to see.")


def _search(request: PageRequest[ScenarioQuery]) -> WeakSpots:
    declared, seen = request.declared, request.judgment().evidence
    key = (request.db, declared.scenario, declared.version, request.workspace)
    # New labels and erasures show at once, and new traffic within the minute.
    state = (seen.ordinary, seen.sampled, last_finished(request.db))
    with _searching:
        if (found := _found.get((key, state))) is None:
            found = weak_spots(request.db, declared, request.workspace, request.clock, _MOST_CALLS)
            _found[key, state] = found
    return found
