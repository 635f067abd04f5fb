"""A local model before a slower provider, on CLINC150: the calls saved at equal accuracy.

The slower provider is no LLM. It is the `local` provider with a MiniLM sentence embedding, trained
on the same rows. A folder given as the argument keeps both models between runs.
"""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.harness import Line, show
from benchmarks.local_model import DATA
from decision import Choice, DecisionLayer, Request
from decision.tabular.table import Table

MODELS = {"quick": [], "slow": ["--embeddings", "Xenova/all-MiniLM-L6-v2"]}
THRESHOLDS = [n / 100 for n in range(101)]


class Answer(NamedTuple):
    """An abstention is wrong."""

    right: bool
    confidence: float
    step: str | None
    seconds: float


def run(folder: Path) -> Iterator[Line]:
    for name, options in MODELS.items():
        if not (folder / name).exists():
            train = ["train", str(DATA / "clinc150/train.csv"), "--out", str(folder / name)]
            command = [sys.executable, "-m", "decision", *train, *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    tuning = [_answers(folder, name, "val") for name in MODELS]
    threshold = _lowest_threshold(tuning[0], tuning[1], loss=0)
    quick, slow = (_answers(folder, name, "test") for name in MODELS)
    both = _answers(folder, "both", "test", threshold)
    yield Line("The quick model's threshold, chosen on the validation rows", threshold, "")
    saved = _percent([one.step == "quick" for one in both])
    yield Line("Calls that never reach the slow provider", saved, "%")
    for name, answers in (("cascade", both), ("slow provider alone", slow), ("quick alone", quick)):
        yield Line(f"Right of 5,500 test rows: {name}", _percent([a.right for a in answers]), "%")
    ours, theirs = (sum(a.seconds for a in answers) / len(both) * 1e6 for answers in (both, slow))
    yield Line("Mean time of a call", ours, "µs", "slow provider alone", theirs)

    # The other extreme, since a stronger provider leaves less to save.
    perfect = Answer(True, 1, None, 0)
    strict = _lowest_threshold(tuning[0], [perfect] * len(tuning[0]), loss=0.01)
    name = f"Before a provider that is always right, at a threshold of {strict}"
    yield Line(f"{name}: calls saved", _percent([a.confidence >= strict for a in quick]), "%")
    yield Line(f"{name}: right", _accuracy(quick, [perfect] * len(quick), strict) * 100, "%")


def _answers(folder: Path, provider: str, part: str, threshold: float = 1) -> list[Answer]:
    with Table(DATA / f"clinc150/{part}.csv") as table:
        rows = [(row.cells["text"], row.cells["label"]) for row in table]
    providers: dict[str, Any] = {name: {"type": "local", "model": folder / name} for name in MODELS}
    steps = [{"provider": "quick", "confidence-threshold": threshold}, "slow"]
    providers["both"] = {"type": "cascade", "steps": steps}
    question = Choice("Which domain?", sorted({label for _, label in rows}))
    answers = []
    with DecisionLayer({"mode": "SHADOW", "provider": provider, "providers": providers}) as layer:
        ask: Any = layer.scenario("ROUTING", question).provider
        for text, label in rows:
            started = time.thread_time()
            made = ask(Request("ROUTING", question, label, evidence=text, threshold=0))
            took = time.thread_time() - started
            right, confidence = (
                getattr(made, "value", None) == label,
                getattr(made, "confidence", -1),
            )
            answers.append(Answer(right, confidence, made.usage and made.usage.step, took))
    return answers


def _lowest_threshold(quick: Sequence[Answer], slow: Sequence[Answer], loss: float) -> float:
    """From which on the cascade is within `loss` of the slow provider's accuracy."""
    wanted = sum(one.right for one in slow) / len(slow) - loss
    short = [one for one in THRESHOLDS if _accuracy(quick, slow, one) < wanted]
    return min((one for one in THRESHOLDS if one > max(short, default=-1)), default=1)


def _accuracy(quick: Sequence[Answer], slow: Sequence[Answer], threshold: float) -> float:
    pairs = zip(quick, slow, strict=True)
    return sum((a if a.confidence >= threshold else b).right for a, b in pairs) / len(quick)


def _percent(flags: Sequence[bool]) -> float:
    return 100 * sum(flags) / len(flags)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        show(run(Path(sys.argv[1] if sys.argv[1:] else scratch)))
