"""`python -m decision`."""

from decision.cli.main import main

main(prog_name="decision")
