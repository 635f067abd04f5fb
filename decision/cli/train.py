"""`decision train`: a model for the `local` provider, from a team's own labels."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from decision.cli.common import NumberRange, json_option, note, print_json, progress
from decision.core.errors import missing_extra

if TYPE_CHECKING:
    from decision.providers.local.quality import Quality


def _names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


@click.command()
@click.argument("file")
@click.option("--out", required=True, type=Path, metavar="DIR", help="The model's folder.")
@click.option("--label", default="label", metavar="COLUMN", help="The answers [default: label].")
@click.option("--text", metavar="COLUMN", help="The evidence [default: text].")
@click.option(
    "--ignore", multiple=True, callback=_names, metavar="COLUMNS", help="Leave these out."
)
@click.option(
    "--keep",
    multiple=True,
    callback=_names,
    metavar="COLUMNS",
    help="Use these though they look like an id, a date or the label.",
)
@click.option(
    "--kind",
    type=click.Choice(["choice", "score"], case_sensitive=False),
    help="Whether numeric labels are classes or amounts [default: whichever fits].",
)
@click.option("--embeddings", metavar="MODEL", help="An ONNX model: a Hugging Face name or folder.")
@click.option("--catch-all", metavar="LABEL", help="The label for all else [default: detected].")
@click.option(
    "--catch-all-share",
    type=NumberRange(0, 0.9),
    metavar="SHARE",
    help="Its share of requests; 0 for its share of the file [default: 0.1].",
)
@click.option("--test", metavar="FILE", help="Also measure the model on these rows.")
@json_option
def train(
    file: str,
    out: Path,
    label: str,
    text: str | None,
    ignore: list[str],
    keep: list[str],
    kind: Literal["choice", "score"] | None,
    embeddings: str | None,
    catch_all: str | None,
    catch_all_share: float | None,
    test: str | None,
    as_json: bool,
) -> None:
    """Train a model for the local provider on FILE, a CSV or JSON Lines file.

    The column `label` holds the right answers, `text` the evidence, and the others facts.
    """
    if not find_spec("sklearn"):
        raise missing_extra("decision train", "local")
    from decision.providers.local import folder, training
    from decision.providers.local.catch_all import DEFAULT_SHARE
    from decision.providers.local.embeddings import Embedder
    from decision.providers.local.examples import Columns, read_examples
    from decision.providers.local.trial import trial

    folder.check_destination(out)
    examples = read_examples(file, Columns(label, text, ignore, keep))
    unseen = read_examples(test, Columns(label, text)) if test else None
    rows = len(examples.labels)
    share = DEFAULT_SHARE if catch_all_share is None else catch_all_share
    embedder = Embedder.fetch(embeddings) if embeddings else None
    with progress("Training") as show:
        show(rows, None)
        options = training.Options(
            keep=keep,
            kind=kind,
            embedder=embedder,
            catch_all=catch_all,
            catch_all_share=share,
            on_embedded=lambda done: show(done, done / rows if done < rows else None),
        )
        trained = training.train(examples, options)
    model = trained.model
    result = {
        "test": trial(model, unseen) if unseen else None,
        "model": str(out),
        "version": folder.save(model, out),
        "rows": rows,
        "unlabelled": examples.unlabelled,
        "labels": model.labels,
        "evidence": model.evidence,
        "facts": {fact.name: fact.kind for fact in model.facts},
        "left_out": trained.left_out,
        "catch_all": trained.catch_all and {"label": trained.catch_all, "share": share},
        "held_out": trained.quality,
        "warnings": trained.warnings,
    }
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(_lines(result)))
    for warning in trained.warnings:
        note(f"Warning: {warning}")


def _lines(result: dict[str, Any]) -> list[str]:
    labels = f"{len(result['labels'])} labels" if result["labels"] else "numeric labels"
    passed = f"; {result['unlabelled']:,} more had no label" if result["unlabelled"] else ""
    reads = ["the evidence"] * result["evidence"] + list(result["facts"])
    lines = [f"Learned from {result['rows']:,} rows with {labels}{passed}."]
    lines.append(f"Requests must carry: {', '.join(reads)}.")
    lines += [f"Left out {name}: {why}." for name, why in result["left_out"].items()]
    if rest := result["catch_all"]:
        lines.append(
            f"Took {rest['label']} as the label for all else, at {rest['share']:.0%} of requests "
            "or more (--catch-all-share)."
        )
    lines += _figures("Held out", result["held_out"])
    if result["test"]:
        lines += _figures("Test", result["test"])
    return [*lines, f"Saved {result['model']}, version {result['version']}."]


def _figures(title: str, quality: "Quality") -> list[str]:
    from decision.providers.local.quality import ClassQuality

    if isinstance(quality, ClassQuality):
        right = quality.covered_accuracy
        figures = {
            "accuracy": f"{quality.accuracy:.3f} "
            f"(always the commonest label: {quality.commonest_label_accuracy:.3f})",
            "calibration error": f"{quality.calibration_error:.3f}",
            "coverage": f"{quality.coverage:.3f} at confidence {quality.threshold}"
            + ("" if right is None else f", with accuracy {right:.3f}"),
        }
    else:
        figures = {
            "mean error": f"{quality.mean_error:.4g} "
            f"(always the median label: {quality.median_label_error:.4g})",
            "tolerance": f"{quality.tolerance:.4g} gives accuracy {quality.threshold}",
        }
    return [f"{title}, {quality.rows:,} rows:", *(f"  {k:<19}{v}" for k, v in figures.items())]
