"""`decision report`, and how a report reads in a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    console,
    json_option,
    note,
    print_json,
    range_options,
    store_options,
)
from decision.dashboard.standalone import write_page
from decision.evidence.bands import band
from decision.evidence.model import (
    CandidateFigures,
    Difference,
    GainPoint,
    Judgment,
    KpiResult,
    Lift,
    Report,
    Segment,
    Source,
    Verdict,
    VersionFigures,
)
from decision.evidence.report import VERSIONS_SHOWN, build_report
from decision.evidence.scope import meant_version
from decision.evidence.wording import amount, describe, many, points, unit
from decision.rollout.report import StatedReport, stated
from decision.rollout.status import State

_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.INSUFFICIENT: "yellow"}
_BARS = "▁▂▃▄▅▆▇█"
_MOST_ROWS = 8
_LONGEST_WORD = 32

version_option = click.option(
    "--version", metavar="HASH", help="Needed while several versions are running."
)


@click.command()
@click.argument("scenario")
@range_options
@version_option
@candidate_option
@click.option("--html", metavar="FILE", help="Also write it as one self-contained page.")
@store_options
@json_option
def report(
    scenario: str,
    version: str | None,
    candidate: str | None,
    html: str | None,
    store: StoreOptions,
    as_json: bool,
    **where: Any,
) -> None:
    """Show what was compared, and who was right when the two differed.

    Counts cover the last 7 days by default; gain and verdict, the version's whole history.
    """
    with store.open() as db:
        meant = meant_version(db, scenario, version, candidate=candidate).version
        build = partial(build_report, db, scenario, version=meant, **where)
        # A person sees one version's counts beside its verdict; a program gets all versions'.
        for_people = partial(build, only_version=True, most_versions=VERSIONS_SHOWN)
        found = stated(db, build(only_version=bool(version)) if as_json else for_people())
        if html is not None:
            write_page(stated(db, for_people()) if as_json else found, html)
            note(f"Wrote {html}.")
    print_report(found, as_json)


def print_report(report: StatedReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    out = console()
    where = "all workspaces" if report.workspace is None else f"workspace {report.workspace}"
    title = f"{report.scenario} ({report.candidate})" if report.candidates[1:] else report.scenario
    out.print(f"{title}, version {_named(report.versions[0])}, {where}", style="bold")
    out.print(f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC\n", style="dim")
    out.print(_overview(report))
    if not report.eligible and report.workspace is not None:
        out.print("\nNo calls here: try --all-workspaces, or an earlier --since.")
    if report.groups and report.groups.units.both:
        headings = ["KPI", "Lift", "Over all units", "Compared", "Waiting", "Verdict"]
        _print_first(out, headings, list(map(_kpi, report.kpis.values())))
    named = partial(band, question=report.question)
    changes = sorted((c for c in report.matrix.cells if c.changed), key=lambda c: -c.changed)
    if report.question["kind"] == "value":
        changes = []
        headings = ["Differs at", "Calls", "Standing", "Last seen", "Subjects", ""]
        _print_first(out, headings, list(map(_difference, report.differences)))
    _print_first(
        out,
        ["Baseline → effective", "Changed", "Wins", "Losses"],
        [
            [f"{named(c.baseline)} → {named(c.effective)}", c.changed, c.wins, c.losses]
            for c in changes
        ],
    )
    _print_first(
        out,
        ["Step", "Answered", "Share", "Wins", "Losses", "Accuracy", "Cost"],
        [
            [
                s.name,
                s.answered,
                f"{s.share:.1%}",
                s.wins,
                s.losses,
                _accuracy(s),
                f"${s.cost:,.4f}",
            ]
            for s in report.steps
        ],
    )
    _print_first(
        out,
        ["Rule or why", "Matched", "Changed", "Wins", "Losses"],
        [[w.name, w.recorded, w.changed, w.wins, w.losses] for w in report.whys],
    )
    parts = ["Recorded", "Changed", *["Gain"] * report.by_gain, "Verdict"]
    part = partial(_part, by_gain=report.by_gain)
    _print_first(
        out, ["Segment", *parts], [part(f"{s.name}={s.value}", s) for s in report.segments]
    )
    if report.candidates[1:]:
        headings = ["Candidate", *parts[-2:], "Per 1,000", "p50"]
        rows = [[c.name, *part(c.name, c)[-2:], *_expense(c)] for c in report.candidates]
        out.print()
        out.print(table(headings, rows, 2))
    if report.versions[1:]:
        _print_first(out, ["Version", *parts], [part(_named(v), v) for v in report.versions])
    if report.more_versions:
        out.print(f"Older versions with calls in this range: {report.more_versions:,}.")
    _print_first(
        out,
        ["Note", "Times", "Last seen"],
        [[one.text, one.count, f"{one.last_seen:%Y-%m-%d %H:%M}"] for one in report.notes],
    )
    out.print()
    print_verdict(out, report, report.state)


def print_verdict(out: Console, judgment: Judgment, state: State) -> None:
    out.print(verdict_text(judgment.verdict), f"for version {judgment.version}")
    for sentence in judgment.why[:-1]:
        out.print(sentence, soft_wrap=True)
    now = " ".join(filter(None, [state.served, state.warning]))
    out.print(Text("Now:", style="bold"), now, soft_wrap=True)
    out.print(Text("Next:", style="bold"), judgment.next_step, soft_wrap=True)


def verdict_text(verdict: Verdict) -> Text:
    return Text(verdict, style=f"bold {_COLOURS[verdict]}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: int = 0) -> Table:
    """Numbers, and the last `right` columns, are aligned to the right."""
    rows = list(rows)
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        numeric = index >= len(headings) - right or any(type(row[index]) is int for row in rows)
        # Columns of one word keep their width, so that those with spaces give way first.
        texts = [str(row[index]) for row in rows]
        whole = all(len(text) <= _LONGEST_WORD and " " not in text for text in texts)
        shown.add_column(
            heading, justify="right" if numeric else "left", overflow="fold", no_wrap=whole
        )
    for row in rows:
        shown.add_row(*(_cell(value) for value in row))
    return shown


def _cell(value: object) -> Text:
    if isinstance(value, Verdict):
        return verdict_text(value)
    return Text(f"{value:,}" if type(value) is int else str(value))


def _difference(one: Difference) -> list[object]:
    remark = "accepted" if one.accepted else f"noise {one.ignore or ''}" if one.noise else ""
    seen = f"{one.last_seen:%Y-%m-%d %H:%M}"
    return [one.path, one.count, one.standing, seen, ", ".join(one.subjects), remark]


def _kpi(kpi: KpiResult) -> list[object]:
    lifts = ["", ""]
    if None not in (kpi.served, kpi.control):
        lifts = [_lift(kpi, kpi.lift), _lift(kpi, kpi.overall)]
    return [kpi.name, *lifts, kpi.touched, kpi.waiting, kpi.verdict]


def _lift(kpi: KpiResult, lift: Lift) -> str:
    return "{} ({} to {})".format(*(amount(value, not kpi.is_share) for _, value in lift))


def _named(version: VersionFigures) -> str:
    name = f"{version.name}, " if version.name else ""
    return f"{version.version} ({name}{version.declared_at:%Y-%m-%d})"


def _part(
    name: str, figures: Segment | VersionFigures | CandidateFigures, by_gain: bool
) -> list[object]:
    gain = describe(figures.gain).replace(f" {unit(figures.gain.in_cost)}", "")
    if figures.gain.in_cost:
        gain += " saved"
    if accuracy := getattr(figures, "accuracy", None):
        gain += f", accuracy {points(accuracy.estimate)}"
    if kpi := getattr(figures, "kpi", None):
        gain = f"{_lift(kpi, kpi.lift)} {kpi.name}"
    return [name, figures.recorded, figures.changed, *[gain] * by_gain, figures.verdict]


def _expense(one: CandidateFigures) -> list[object]:
    time = _ms(one.latency.p50_ms) if one.latency.sample else ""
    return [f"${one.cost.per_1000_decisions or 0:,.4f}", time]


def _accuracy(source: Source) -> str:
    if source.accuracy is None:
        return "unknown"
    return f"{source.accuracy:.1%} of {source.labelled:,}"


def _print_first(out: Console, headings: list[str], rows: list[list[object]]) -> None:
    if rows:
        out.print()
        out.print(table(headings, rows[:_MOST_ROWS]))
    if rows[_MOST_ROWS:]:
        out.print(f"and {len(rows) - _MOST_ROWS:,} more, in --json", style="dim")


def _overview(report: Report) -> Table:
    agreement = ""
    if report.agreement is not None:
        agreement = (
            f"{report.agreed:,} agreed ({report.agreement:.1%}); "
            f"covers {report.coverage:.1%} of eligible"
        )
    losses = "1 loss" if report.losses == 1 else f"{report.losses:,} losses"
    lines = [
        ("Eligible", report.eligible, f"skipped: {_listed(report.skipped)}"),
        ("Recorded", report.recorded, _listed(report.reasons)),
        ("Compared", report.compared, agreement),
        ("Changed", report.changed, f"{report.served_changes:,} served"),
        ("Labelled", report.labelled, f"{many(report.wins, 'win')}, {losses}"),
        ("Outcomes", "", _listed(report.outcomes)),
    ]
    if (latency := report.latency).sample:
        percentiles = f"p50 {_ms(latency.p50_ms)}, p99 {_ms(latency.p99_ms)}"
        lines.append(("Latency", "", f"{percentiles}, timeout {latency.timeout_ms:,} ms"))
    if timing := report.timing:
        for name, side in (("Baseline", timing.baseline), ("Candidate", timing.candidate)):
            lines.append((name, "", f"p50 {_ms(side.p50_ms)}, p99 {_ms(side.p99_ms)}"))
        ratio = "too close to tell" if timing.speedup == 1 else f"{timing.speedup:.2f}×"
        lines.append(("Speedup", "", f"{ratio}, timed on {many(timing.sample, 'call')}"))
    if (cost := report.cost).total:
        each = f"${cost.per_1000_decisions or 0:,.4f} per 1,000 decisions"
        lines.append(("Cost", "", f"${cost.total:,.4f}, {each}"))
    if report.gain.in_cost and report.timeline[1:]:
        lines.append(("Saved", "", _over_time(report.timeline)))
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(justify="right")
    for line in lines:
        grid.add_row(*map(_cell, line))
    return grid


def _over_time(line: Sequence[GainPoint]) -> str:
    """The estimate as it grew, as a row of bars."""
    values = [point.estimate for point in line]
    low, high = min(0, *values), max(0, *values)
    bars = "".join(_BARS[round((one - low) / (high - low or 1) * 7)] for one in values)
    first, last = (amount(one, in_cost=True) for one in (values[0], values[-1]))
    return f"{first} {bars} {last} per decision, since {line[0].at:%Y-%m-%d}"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items()) or "none"


def _ms(duration: float | None) -> str:
    return f"{float(f'{duration:.3g}'):,g} ms"
