"""The `decision` command, and `python -m decision`."""

import gc
import sys

from decision.cli.main import main
from decision.core.loading import HIGH_THRESHOLD


def run() -> None:
    """In a process of its own. Django's command calls `main`, and leaves its process as it is."""
    # Rows are handled in batches, which Python's default would search for cycles again and again.
    gc.set_threshold(HIGH_THRESHOLD)
    # Nor need it search the subcommand's modules. This runs once they are imported.
    main.callback = gc.freeze
    try:
        main(prog_name="decision")
    finally:
        # Freeing every module takes a tenth of a short command. Only the user's own code, if that
        # was imported, may count on it to close a file.
        if "decision.cli.importing" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    run()
