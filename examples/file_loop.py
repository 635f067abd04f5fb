"""The decision loop files an inbox of documents, in a temporary folder that it fills itself.

    python examples/file_loop.py            # stops for confirmation before it deletes a copy
    python examples/file_loop.py --yes

A rule makes the picks. With --config FILE, the provider that the file names makes them.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from decision import DecisionLayer, Request
from decision.agents.loop import Candidate, DecisionLoop, Parameter, Status, Task, Tool

FOLDERS = {"invoices": "invoice payment due", "contracts": "contract agreement signed"}
INBOX = {
    "scan-1.txt": "Invoice 1041: payment due in 30 days",
    "scan-2.txt": "Lease agreement, signed by both parties",
    "scan-3.txt": "Invoice 1041: payment due in 30 days",
    "scan-4.txt": "Invoice 1042 for repairs",
}
WANTED = [
    ("contracts", INBOX["scan-2.txt"]),
    ("invoices", INBOX["scan-1.txt"]),
    ("invoices", INBOX["scan-4.txt"]),
]


def is_filed(root: Path) -> bool:
    """The verifier. It reads the disk, and believes nothing that a tool or a provider says."""
    return sorted((path.parent.name, path.read_text()) for path in root.glob("*/*")) == WANTED


def filing_task(root: Path, *, may_delete: bool) -> Task:
    def inbox() -> list[Path]:
        return sorted((root / "inbox").iterdir())

    def copies() -> list[Path]:
        filed = {path.read_text() for name in FOLDERS for path in (root / name).iterdir()}
        return [path for path in inbox() if path.read_text() in filed]

    def offer(paths: list[Path]) -> list[Candidate]:
        return [Candidate(path.name, path.read_text()[:200], path) for path in paths]

    def folders(bound: Mapping[str, Any]) -> list[Candidate]:
        return [Candidate(name, words, root / name) for name, words in FOLDERS.items()]

    move = Tool(
        "move",
        "Move a document from the inbox to a folder",
        lambda document, folder: document.rename(folder / document.name),
        {
            "document": Parameter("Which document is next?", lambda bound: offer(inbox())),
            "folder": Parameter("Which folder does the document belong in?", folders),
        },
        result_context=lambda path: f"now at {path.relative_to(root)}",
    )
    delete = Tool(
        "delete",
        "Delete a copy of a document that is already filed",
        lambda document: document.unlink(),
        {"document": Parameter("Which copy?", lambda bound: offer(copies()))},
        irreversible=True,
    )
    return Task(
        goal="Empty the inbox: file each document once, in the right folder.",
        constraints=["Delete nothing but copies."],
        tools=[move, delete],
        observe=lambda: {"inbox": [p.name for p in inbox()], "copies": [p.name for p in copies()]},
        verify=lambda: is_filed(root),
        confirm=lambda action: may_delete,
    )


def clerk(request: Request) -> str:
    """The provider: copies go first, and a document goes where it shares the most words."""
    facts, options = request.facts, request.question.describe()["options"]
    if facts["decision_stage"] == "tool_selection":
        return "delete" if facts["observation"]["copies"] else "move"
    if facts["parameter"] == "document":
        return str(next(iter(options)))
    words = set(facts["bound"]["document"]["description"].lower().split())
    return max(FOLDERS, key=lambda name: len(words & set(options[name].split())))


def main() -> None:
    parser = argparse.ArgumentParser(description="File an inbox with the decision loop.")
    parser.add_argument("--yes", action="store_true", help="confirm deletions")
    parser.add_argument("--config", help="a configuration with DECISION_LOOP in ACTIVE")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        for name in ("inbox", *FOLDERS):
            (root / name).mkdir()
        for name, text in INBOX.items():
            (root / "inbox" / name).write_text(text)
        config = options.config or {
            "database-url": f"sqlite:///{root / 'decision.db'}",
            "mode": "ACTIVE",
            "provider": "clerk",
            "timeout-ms": 5000,
            "store-timeout-ms": 5000,
        }
        with DecisionLayer(config, providers={"clerk": clerk}) as layer:
            loop = DecisionLoop(layer)
            layer.ready()
            result = loop.run(filing_task(root, may_delete=options.yes))
    for action in result.actions:
        print(f"{action.step}. {action.tool}", *action.arguments.values())
    print(f"{result.status}: {result.reason}")
    sys.exit(result.status is not Status.DONE)


if __name__ == "__main__":
    main()
