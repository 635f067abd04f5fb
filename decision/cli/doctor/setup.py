"""The checks that need no connection."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from decision.cli.common import StoreOptions
from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import ConfigError
from decision.core.questions import Boolean
from decision.core.request import Provider
from decision.core.settings import MAIN, Settings, suggestion
from decision.core.vocabulary import Mode
from decision.providers.registry import Providers, UnknownStepError
from decision.runtime.logs import cause
from decision.runtime.setup.config import config_file
from decision.runtime.setup.plan import Definition, make_candidates
from decision.store.db.database import Database
from decision.store.health import Finding
from decision.store.ledger import Ledger

_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def configuration(settings: Settings, store: StoreOptions, module: str | None) -> Iterator[Finding]:
    if module and not store.config:
        source = f"the layer of {module}"
    elif not store.config and click.get_current_context().obj:
        source = "the project's settings"
    else:
        source = str(config_file(store.config) or "the defaults, since no file is named")
    known = [f"DECISION_{name.upper()}" for name in ("config", *Settings.model_fields)]
    if used := [name for name in known[1:] if os.environ.get(name)]:
        source += f", under {', '.join(used)}"
    yield Finding("configuration", "ok", f"mode {settings.mode}, from {source}")
    for name in sorted(os.environ.keys() - set(known)):
        if close := difflib.get_close_matches(name, known, n=1, cutoff=0.9):
            yield Finding("configuration", "warn", f"nothing reads {name}", f"name it {close[0]}")
    if settings.kill_file and os.path.exists(settings.kill_file):
        message = f"every scenario is OFF, since the kill file {settings.kill_file} exists"
        yield Finding("configuration", "warn", message, "remove it to resume")


def providers(settings: Settings, declared: Sequence[str]) -> Iterator[Finding]:
    """Each is built by itself, so that one's fault hides no other's."""
    names = {*declared, *settings.scenarios, *settings.scenario_policies}
    users = {name: settings.policy_of(name).provider for name in sorted(names)}
    # One with settings of its own may well be a function in the code.
    listed = [one for user in users for one in settings.policy_of(user).challengers]
    others = [one.name for one in listed if one.model_fields_set == {"name"}]
    others += filter(None, [settings.judge, *(settings.policy_of(user).judge for user in users)])
    for name in dict.fromkeys([settings.provider, *users.values(), *others, *settings.providers]):
        try:
            found = _build(settings, name, list(users))
        except UnknownStepError as error:
            fix = "add it under providers, unless the code gives it to DecisionLayer"
            yield Finding("provider", "warn", str(error), fix)
            continue
        except Exception as error:
            message = cause(error) if isinstance(error, ConfigError) else f"{name}: {cause(error)}"
            fix = "correct it, or the backend will not start"
            yield Finding("provider", "warn" if settings.all_off else "fail", message, fix)
            continue
        if found is not None:
            yield Finding("provider", "ok", f"{name} is built; it was not called")
        else:
            advice = suggestion(name, ["rule", *settings.providers])
            fix = f"add it under providers, unless the code gives it to DecisionLayer; {advice}"
            yield Finding("provider", "warn", f"{name!r} is used, but not configured", fix)


def _build(settings: Settings, name: str, scenarios: Sequence[str]) -> Provider | None:
    ledger = Ledger(Database("sqlite://"), SYSTEM_CLOCK)
    # In OFF, only what is asked for is built.
    registry = Providers(
        Settings(mode=Mode.OFF, providers=settings.providers), {}, lambda: ledger, SYSTEM_CLOCK
    )
    provider = registry.get(name)
    for scenario in scenarios if provider else ():
        policy = settings.policy_of(scenario)
        used = {MAIN: policy.provider} | {
            one.name: one.provider if "provider" in one.model_fields_set else one.name
            for one in policy.challengers
        }
        if name in used.values():
            # Only the code knows the question, so what names its answers cannot be checked.
            without: dict[str, Any] = {"costs": None, "labelled_when": None}
            policies = {scenario: policy.model_copy(update=without)}
            rest = settings.model_copy(update=without | {"scenario_policies": policies})
            ours: Any = {key: provider if one == name else _abstain for key, one in used.items()}
            main, definition = (
                ours.pop(MAIN),
                Definition(scenario, Boolean("?"), None, None, None, None, 0),
            )
            make_candidates(replace(definition, challengers=ours), rest, registry, main)
    return provider


def _abstain(request: object) -> None:
    return None


def scenarios(settings: Settings, declared: Sequence[str]) -> Iterator[Finding]:
    configured = {*settings.scenarios, *settings.scenario_policies}
    unknown = sorted(configured - set(declared))
    for name in unknown:
        message = f"{name!r} is configured, but no process has declared it in this store"
        fix = f"correct the name, or start the code that has it; {suggestion(name, list(declared))}"
        yield Finding("scenarios", "warn", message, fix)
    if not unknown:
        yield Finding("scenarios", "ok", f"{len(declared)} declared, and no other is configured")


def metrics_folder() -> Finding:
    name = os.environ.get(_VARIABLE)
    if name is None:
        return Finding("metrics", "ok", f"{_VARIABLE} is not set, which suits one process")
    folder = Path(name)
    if not name:
        message = f"{_VARIABLE} is empty, so metrics go to files in the current folder"
        return Finding("metrics", "fail", message, "set it to a folder of its own, or unset it")
    if not os.path.isdir(folder):
        message = f"{_VARIABLE} is {folder}, which is not a folder"
        return Finding("metrics", "fail", message, "create it before the server starts")
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        message = f"this user may not write to {folder} ({_VARIABLE})"
        return Finding("metrics", "fail", message, "give the folder to the backend's user")
    pids = [file.stem.rpartition("_")[2] for file in folder.glob("gauge_livesum_*.db")]
    if ended := [pid for pid in pids if pid.isdecimal() and not _is_running(int(pid))]:
        message = f"{len(ended)} ended process(es) still count in decision_queue_depth"
        fix = f"empty {folder} before the server starts, and call mark_process_dead as workers end"
        return Finding("metrics", "warn", message, fix)
    return Finding("metrics", "ok", f"processes share their metrics in {folder}")


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except (PermissionError, AttributeError):  # Another user's, or Windows: no telling.
        pass
    return True
