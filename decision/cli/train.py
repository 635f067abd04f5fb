"""`decision train`: a model for the `local` provider, from a team's own labels."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from decision.cli.common import (
    NumberRange,
    StoreOptions,
    candidate_option,
    json_option,
    note,
    print_json,
    progress,
    store_options,
)
from decision.core.errors import InputError, missing_extra

if TYPE_CHECKING:
    from decision.providers.local.examples import Columns, Examples
    from decision.providers.local.quality import Quality


def _names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


@click.command()
@click.argument("file", required=False)
@click.option("--scenario", metavar="NAME", help="Learn from its stored cases, instead of a file.")
@click.option("--teacher", is_flag=True, help="Take its provider's recorded answers as the labels.")
@click.option("--version", metavar="HASH", help="Only this version's cases, or answers.")
@candidate_option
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
@store_options
@json_option
def train(
    file: str | None,
    scenario: str | None,
    teacher: bool,
    version: str | None,
    candidate: str | None,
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
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Train a model for the local provider on FILE, a CSV or JSON Lines file.

    The column `label` holds the right answers, `text` the evidence, and the others facts.
    With --scenario it learns from the labelled cases in the store, each by its weight.
    """
    if (file is None) == (scenario is None):
        raise click.UsageError("Give either FILE or --scenario.")
    if scenario is None and (teacher or version or candidate or store != StoreOptions()):
        raise click.UsageError(
            "--teacher, --version, --candidate and the store go with --scenario."
        )
    if not find_spec("sklearn"):
        raise missing_extra("decision train", "local")
    from decision.providers.local import folder, training
    from decision.providers.local.catch_all import DEFAULT_SHARE
    from decision.providers.local.embeddings import Embedder
    from decision.providers.local.examples import Columns, read_examples
    from decision.providers.local.trial import trial

    folder.check_destination(out)
    columns = Columns(label, text, ignore, keep)
    if scenario is None:
        examples = read_examples(str(file), columns)
    else:
        examples, has_options = _cases(store, scenario, version, candidate, columns, teacher)
        kind = kind or ("choice" if has_options else None)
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


def _cases(
    store: StoreOptions,
    scenario: str,
    version: str | None,
    candidate: str | None,
    columns: "Columns",
    teacher: bool,
) -> tuple["Examples", bool]:
    """The examples, and whether the question has options. Labels outlive a version."""
    from decision.core.clock import SYSTEM_CLOCK
    from decision.core.questions import Score
    from decision.core.typed_json.stand_ins import with_stand_ins
    from decision.core.value import Value
    from decision.evidence.cases import no_cases
    from decision.evidence.scope import meant_version
    from decision.providers.local.cases import examples_of
    from decision.store import catalog
    from decision.store.read.cases import CaseFilter, stored_cases

    with store.open() as db:
        only, declared = None, catalog.current(db, scenario)
        if teacher or version or candidate:
            declared = meant_version(db, scenario, version, candidate=candidate)
            only = declared.version
        if isinstance(declared.question, Value):
            raise InputError(f"{scenario} compares whole results, which no model can learn to give")
        which = CaseFilter(scenario=scenario, version=only, now_us=SYSTEM_CLOCK.micros())
        cases = stored_cases(db, which, with_stand_ins)
        examples = examples_of(declared, cases, columns, teacher=teacher)
        if not examples.labels and not examples.unlabelled:
            raise no_cases(db, scenario, only)
    if not examples.labels:
        lack = "an answer from its provider" if teacher else "a label; label some, or add --teacher"
        raise InputError(f"none of the {examples.unlabelled:,} cases of {scenario} has {lack}")
    return examples, not isinstance(declared.question, Score)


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
