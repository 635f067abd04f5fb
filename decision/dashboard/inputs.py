"""What a request may say, in its query and in its body. Anything else is refused by name."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request

from decision.core.clock import parse_moment
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.settings import MAX_CHALLENGERS, Number, Section, validated
from decision.core.vocabulary import Mode, Reason
from decision.evidence.model import Verdict
from decision.store.tallies import Result
from decision.tabular.table import Format

MAX_BODY_BYTES = 64 * 1024

S = TypeVar("S", bound=Section)


def _text(value: str) -> str:
    if not storable(value):
        raise ValueError("should be text, with no NUL character")
    return value


def _moment(value: str) -> str:
    parse_moment(value)
    return value


def _filled_in(advice: str) -> AfterValidator:
    def check(value: str) -> str:
        # Spaces and characters of no width look as empty as nothing does.
        if not any(letter.isprintable() and not letter.isspace() for letter in value):
            raise ValueError(f"is blank; {advice}")
        return value.strip()

    return AfterValidator(check)


def _lines(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [line.strip() for line in value.splitlines() if line.strip()]


Name = Annotated[str, Field(max_length=128), AfterValidator(_text)]
Moment = Annotated[Name, AfterValidator(_moment)]
Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,18}-[\w.-]{1,32}$")]


class Range(Section):
    """The pickers. An empty `workspace` is all of them."""

    workspace: Name | None = None
    since: Moment | None = None
    until: Moment | None = None


class OverviewQuery(Range):
    name: Name | None = None
    verdict: Verdict | None = None
    mode: Mode | None = None


class ScenarioQuery(Range):
    version: Name | None = None
    candidate: Name | None = None


class RecordsQuery(ScenarioQuery):
    subject: Name | None = None
    id: Annotated[Name, AfterValidator(str.strip)] | None = None
    baseline: Name | None = None
    effective: Name | None = None
    changed: bool | None = None
    agreed: bool | None = None
    result: Result | None = None
    reason: Reason | None = None
    mode: Mode | None = None
    older: Cursor | None = None
    newer: Cursor | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class ExportQuery(RecordsQuery):
    format: Format = "csv"


class ReviewQuery(ScenarioQuery):
    after: Annotated[int, Field(gt=-(2**31), lt=2**62)] = 0
    """The queue's cursor, which moves past the changes that were skipped."""
    last: Name | None = None
    """The record just labelled."""
    again: Name | None = None
    """A record to answer again, still without seeing anyone else's answer."""
    correct: Name | None = None
    """A record whose label, or whose conflict, is shown and replaced."""
    settling: bool = False
    done: Literal["stopped", "enough", "empty"] | None = None
    """Why no other change was drawn."""


class AuditQuery(Section):
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class SignIn(Section):
    name: Annotated[Name, Field(max_length=100), _filled_in("give one, for the audit trail")] = (
        Field("", validate_default=True)
    )
    token: Annotated[str, AfterValidator(_text)] = ""
    next: str = ""


class ControlQuery(ScenarioQuery):
    path: Annotated[str, Field(max_length=2000), AfterValidator(_text)] = ""
    advised: bool = False
    """Whether the form starts on the next step, and not on what is served now."""
    auto: bool = False
    """Whether it is the form that starts a ramp."""


class Change(Section):
    reason: Annotated[str, _filled_in("say why, for the audit trail")] = Field(
        "", validate_default=True
    )
    revision: int | None = None
    """Of the state that its author saw. Going down is never refused for it."""


class Rollout(Change):
    percent: Number
    version: Name | None = None
    candidate: Name | None = None
    force: bool = False
    auto: bool = False
    skip_legacy: bool = False
    workspaces: Annotated[list[Name] | None, BeforeValidator(_lines)] = None


class Rollback(Change):
    all: bool = False
    candidate: Name | None = None
    version: Name | None = None


class Acceptance(Change):
    path: Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_text)]
    version: Name | None = None


class Label(Section):
    id: Name
    label: Name | bool | float
    replaces: Name | bool | float | None = None
    """The label that is corrected. `null` says that there is none, as in a conflict."""


class ReviewStep(Section):
    """A press of one of the review page's buttons. With no `id`, it only draws."""

    id: Name | None = None
    label: Name | None = None
    other: Name | None = None
    side: Annotated[int, Field(ge=1, le=2 + MAX_CHALLENGERS)] | None = None
    """The number of an answer, where the page does not hold them exactly."""
    replaces: Name | None = None
    skip: Annotated[int, Field(gt=-(2**31), lt=2**62)] | None = None
    stop: bool = False


def read(model: type[S], fields: Mapping[str, Any]) -> S:
    """A form sends its empty fields too, and they say nothing. Raises `ConfigError`."""
    return validated(model, {k: v for k, v in fields.items() if v != "" or k == "workspace"})


def query_fields(request: Request) -> dict[str, str]:
    params = request.query_params
    for name in params:
        if len(params.getlist(name)) > 1:
            raise InputError(f"{name}: is given more than once")
    return dict(params)


async def body_fields(request: Request) -> dict[str, Any]:
    """A JSON object or a form. Both are small, so a large body is refused as it arrives."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request is over {MAX_BODY_BYTES:,} bytes.")
    try:
        is_json = "json" in request.headers.get("content-type", "") or body.startswith(b"{")
        fields = from_json(body or b"{}") if is_json else dict(parse_qsl(body.decode()))
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError("the body must be a JSON object or a form, in UTF-8")
    return fields
