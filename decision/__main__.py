"""The `decision` command, and `python -m decision`."""

import gc

from decision.cli.main import main


def run() -> None:
    """In a process of its own. Django's command calls `main`, and leaves its process as it is."""
    # Rows are handled in batches, which Python's default would search for cycles again and again.
    gc.set_threshold(50_000)
    main(prog_name="decision")


if __name__ == "__main__":
    run()
