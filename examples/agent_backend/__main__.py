"""`python -m examples.agent_backend`: sends generated traffic through the backend."""

from pathlib import Path

import click
from sqlalchemy import create_engine

from decision import DecisionLayer
from examples.agent_backend.backend import Backend
from examples.agent_backend.simulated import simulated_models
from examples.agent_backend.tables import Base
from examples.agent_backend.traffic import run_traffic

CONFIG = Path(__file__).resolve().parents[2] / "config" / "agent_backend.yaml"


@click.command()
@click.option("--config", default=CONFIG, type=click.Path(exists=True), help="The layer's YAML.")
@click.option("--backend-url", default="sqlite:///agent_backend.db", help="The backend's database.")
@click.option("--plans", default=50, show_default=True)
def main(config: str, backend_url: str, plans: int) -> None:
    """Sends generated traffic, with simulated models, through the example backend."""
    engine = create_engine(backend_url)
    Base.metadata.create_all(engine)
    with DecisionLayer(config) as layer, simulated_models() as routes:
        backend = Backend(engine, layer, routes)
        with backend.router:
            run_traffic(backend, plans)
        layer.flush()
        click.echo(f"{plans} generated plans, with simulated models:")
        for name, scenario in layer.scenarios.items():
            report = layer.report(name)
            counts = f"{report.recorded} recorded, {report.changed} changed"
            click.echo(f"  {name:<18} {scenario.mode:<7} {counts}")
    click.echo("Next: decision report GOAL_CONTINUATION, or decision dashboard")


main()
