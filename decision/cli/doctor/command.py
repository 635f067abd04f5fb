"""Runs the checks and prints them."""

import sys
from collections.abc import Iterator

import click

from decision.cli.common import StoreOptions, json_option, print_json, store_options
from decision.cli.doctor import deploy, setup
from decision.cli.doctor.notifications import notifications
from decision.cli.doctor.refusals import refusals
from decision.core.errors import ConfigError, InputError
from decision.store.health import Finding, examine_store

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.argument("module", required=False)
@click.option("--notify", is_flag=True, help="Send a test to each URL of notify.")
@store_options
@json_option
def doctor(module: str | None, store: StoreOptions, as_json: bool, notify: bool) -> None:
    """Check the configuration, providers, store and metrics folder, and say how to fix each.

    With MODULE, such as app.main, it imports that code, and fails if deploying it would end a
    running rollout.

    It changes nothing and calls no provider. Run it as the backend's user, with its environment.
    The exit status is 1 if a check failed, else 0.
    """
    findings = []
    for finding in _findings(store, module, notify):
        findings.append(finding)
        if not as_json:
            status = click.style(f"{finding.status:4}", fg=_COLOURS[finding.status])
            click.echo(f"{status}  {finding.check:13}  {finding.message}")
            if finding.fix:
                click.echo(f"{'':21}Fix: {finding.fix}")
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    if not healthy:
        sys.exit(1)


def _findings(store: StoreOptions, module: str | None, notify: bool) -> Iterator[Finding]:
    try:
        layers = deploy.load(module, store) if module else [deploy.Code(store.settings(), [])]
    except (ConfigError, InputError) as error:
        yield Finding("configuration", "fail", str(error), "correct it; the other checks need it")
        return
    for code in layers:
        yield from setup.configuration(code.settings, store, module)
        yield from _of_layer(code, layers, notify)
    yield setup.metrics_folder()


def _of_layer(code: deploy.Code, layers: list[deploy.Code], notify: bool) -> Iterator[Finding]:
    settings = code.settings
    declared = yield from examine_store(settings.database_url)
    yield from setup.providers(settings, declared or [])
    if declared is not None:
        yield from refusals(settings.database_url, declared)
        yield from setup.scenarios(settings, [*{*declared, *(d.scenario for d in code.declared)}])
        if code.declared:
            yield from deploy.rollouts(code, layers)
    yield from notifications(settings, send=notify)
