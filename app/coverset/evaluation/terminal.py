"""An evaluation as tables for a terminal."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from coverset.evaluation.layout import Level, levels, other_notes, percent
from coverset.evaluation.notes import percent_asked
from coverset.evaluation.results import ClassResult, Evaluation

METHODS_ACROSS = 3


def to_terminal(evaluation: Evaluation) -> RenderableType:
    """What `evaluate` found, as tables for a rich console."""
    patients = f" of {evaluation.patients:,} patients" if evaluation.unit == "patient" else ""
    parts: list[RenderableType] = [
        _text(evaluation.title, style="bold"),
        _text(f"{evaluation.images:,} images{patients}, {percent(evaluation.accuracy)} accurate"),
        *(_text(f"Warning: {caveat}", style="bold yellow") for caveat in evaluation.caveats),
    ]
    for level in levels(evaluation):
        for start in range(0, len(level.results), METHODS_ACROSS):
            parts.append(_table(level, slice(start, start + METHODS_ACROSS)))
    highest = percent_asked(max(each.asked for result in evaluation.results for each in result.classes))
    parts += [
        _text(f"{each.label} needs {each.patients_needed:,} more {evaluation.unit}s for {highest} coverage.")
        for each in evaluation.classes
        if each.patients_needed
    ]
    return Group(*parts, *(_text(f"- {note}", style="dim") for note in other_notes(evaluation)))


def _table(level: Level, across: slice) -> Table:
    results = level.results[across]
    forced = any(result.classes[column].always_included for result in results for column in level.columns)
    caption = "* in every set in some splits" if forced else None
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption=caption, caption_justify="left")
    table.add_column(f"Asked: {percent_asked(level.asked)}", overflow="fold")
    for result in results:
        table.add_column(f"{result.method}, {result.score}", justify="right", overflow="fold")
    rows = {
        "Coverage": [percent(result.coverage.mean) for result in results],
        "Worst class": [percent(result.worst_coverage) for result in results],
        "CovGap": [f"{result.covgap.mean:.2f}" for result in results],
        "Set size": [f"{result.set_size.mean:.2f}" for result in results],
        "Single": [percent(result.single) for result in results],
        "Ambiguous": [percent(result.ambiguous) for result in results],
        "Empty": [percent(result.empty) for result in results],
        "Undetermined": [percent(result.undetermined) for result in results],
    }
    for name, cells in rows.items():
        table.add_row(name, *cells)
    table.add_section()
    for column in level.columns:
        first = results[0].classes[column]
        label = first.label if level.asked else f"{first.label} ({percent_asked(first.asked)})"
        table.add_row(_text(label), *(_coverage(result.classes[column]) for result in results))
    if len(level.columns) < len(results[0].classes):
        table.add_row(f"(the {len(level.columns)} least covered)")
    return table


def _coverage(result: ClassResult) -> Text:
    if result.coverage is None:
        return _text("n/a")
    mean, low, high = result.coverage.mean, 100 * result.coverage.low, 100 * result.coverage.high
    return _text(f"{'*' * bool(result.always_included)}{percent(mean)} ({low:.1f}-{high:.1f})")


def _text(words: str, style: str = "") -> Text:
    """Class names are users' text: neither markup nor terminal escapes."""
    return Text("".join(letter if letter.isprintable() else "?" for letter in words), style)
