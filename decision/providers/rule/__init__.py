"""The `rule` provider: a table of rules in the configuration, else the scenario's function."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import field_validator

from decision.core.errors import ConfigError
from decision.core.fingerprint import digest, fingerprint
from decision.core.questions import Choice, Question, Score
from decision.core.request import Proposal, Provider, Request, is_async
from decision.core.settings import Section, Share, suggestion, validated
from decision.core.vocabulary import Reason
from decision.providers.names import NAME_ADVICE, is_name
from decision.providers.rule.compiler import compile_table
from decision.providers.rule.conditions import Condition
from decision.providers.services import Services


class RuleSettings(Section):
    rules: tuple[Any, ...] | None = None
    optional_facts: tuple[str, ...] = ()


class Rule(Section):
    when: str
    then: Any
    confidence: Share = 1.0
    name: str | None = None

    @field_validator("name", mode="before")
    @classmethod
    def _stored_as_it_is(cls, name: object) -> object:
        if name is None or (isinstance(name, str) and is_name(name)):
            return name
        raise ValueError(NAME_ADVICE)

    @field_validator("when", mode="before")
    @classmethod
    def _unquoted_true(cls, when: object) -> object:
        return str(when) if isinstance(when, bool) else when


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    own, rows = validated(RuleSettings, settings), []
    for number, written in enumerate(own.rules or (), 1):
        rule = validated(Rule, written, f"rule {number}")
        proposal = Proposal(rule.then, rule.confidence, why=rule.name or str(number))
        try:
            rows.append((Condition(rule.when), proposal))
        except ConfigError as error:
            raise ConfigError(f"rule {number}: when: {error}") from None

    def now() -> datetime:
        return (services.call_clock or services.clock).now().replace(tzinfo=None)

    table = compile_table(rows, Reason.BASELINE, now)

    def for_scenario(question: Question[Any], function: Provider | None) -> Provider:
        for number, (_, proposal) in enumerate(rows, 1):
            # An open Choice gets more options with each call, and takes those as it takes labels.
            if question.accept_label(proposal.value) is None:
                advice = _legal_answers(question, proposal.value)
                raise ConfigError(f"rule {number}: then: {proposal.value!r} is no answer; {advice}")
        return table if rows or function is None else from_function(function)

    version = digest([(when.spelling, repr(then.value), then.confidence) for when, then in rows])
    named = dict.fromkeys(name for when, _ in rows for name in when.facts)
    required = tuple(name for name in named if name not in own.optional_facts)
    vars(table).update(
        inline=True,
        version=version,
        for_scenario=for_scenario,
        required_facts=required,
        rule_rows=len(rows),
    )
    return table


def _legal_answers(question: Question[Any], written: object) -> str:
    if isinstance(question, Score):
        return f"expected a number from {question.low:g} to {question.high:g}"
    if not isinstance(question, Choice):
        return "expected true or false, without quotes"
    if not isinstance(written, str) and str(written).lower() in map(str.lower, question.options):
        return "put it in quotes"
    return suggestion(str(written), list(question.options))


def from_function(function: Provider) -> Provider:
    """For a rule, `None` says that the legacy answer stands, not that it cannot tell."""

    def answer(request: Request) -> Any:
        found = function(request)
        return Reason.BASELINE if found is None else found

    async def answer_later(request: Request) -> Any:
        found = await function(request)
        return Reason.BASELINE if found is None else found

    provider = answer_later if is_async(function) else answer
    vars(provider).update(
        version=getattr(function, "version", None) or fingerprint(function),
        inline=getattr(function, "inline", False),
        remote=getattr(function, "remote", False),
        required_facts=getattr(function, "required_facts", ()),
    )
    return provider
