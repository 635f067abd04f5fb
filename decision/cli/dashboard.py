"""`decision dashboard`, and what `--serve` calls."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from decision.cli.common import StoreOptions, note, store_options
from decision.core.errors import missing_extra
from decision.dashboard.links import Links

if TYPE_CHECKING:
    from decision.store.db.database import Database

_LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="8765 by default, or any free one.")
@click.option("--host", default=_LOOPBACK, show_default=True, help="The address to listen on.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name that it is reached under, such as ops.example.com. May be repeated.",
)
@click.option(
    "--show-inputs", is_flag=True, help="Show captured inputs to those who come in by the token."
)
@store_options
def dashboard(
    port: int | None,
    host: str,
    allowed_hosts: tuple[str, ...],
    show_inputs: bool,
    store: StoreOptions,
) -> None:
    """Serve the dashboard until Ctrl-C.

    On any address but loopback it needs a token in DECISION_DASHBOARD_TOKEN.
    """
    with store.open() as db:
        serve(db, port=port, host=host, allowed_hosts=allowed_hosts, show_inputs=show_inputs)


def require_dashboard() -> None:
    """For a command that should fail before its work, and not after it."""
    if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
        raise missing_extra("the dashboard", "dashboard")


def serve(
    db: "Database",
    *,
    scenario: str | None = None,
    port: int | None = None,
    host: str = _LOOPBACK,
    allowed_hosts: Iterable[str] = (),
    show_inputs: bool = False,
) -> None:
    """Prints the address, of the scenario's page if one is named, and serves until stopped."""
    require_dashboard()
    from decision.dashboard.server import Server

    server = Server(db, host, port, allowed_hosts, show_inputs)
    path = Links("", "", {}).scenario(scenario) if scenario else "/"
    note(f"The dashboard of {db.shown_url} is at {server.url}{path}\nPress Ctrl-C to stop it.")
    server.run()
