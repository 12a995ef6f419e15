"""An evaluation as one HTML page, with no script and nothing to fetch."""

import math
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from coverset.evaluation.layout import Level, coverage_is_informative, levels, other_notes, percent
from coverset.evaluation.notes import percent_asked
from coverset.evaluation.results import Evaluation


@dataclass(frozen=True)
class Axis:
    """A coverage axis from `start` to 100%."""

    start: float
    ticks: list[float]

    def place(self, coverage: float) -> str:
        return f"{100 * (coverage - self.start) / (1 - self.start):.2f}%"


def _axis(level: Level) -> Axis:
    shown = [result.classes[column] for result in level.results for column in level.columns]
    values = [value for each in shown if each.coverage for value in (each.coverage.low, each.coverage.mean)]
    span = 100 * (1 - min(values + [each.asked for each in shown]))
    step = next(step for step in (1, 2, 5, 10, 20, 25) if span <= 5 * step)
    count = min(math.floor(span / step) + 1, 100 // step)
    return Axis(1 - count * step / 100, [1 - index * step / 100 for index in range(count + 1)])


templates = Environment(
    loader=PackageLoader("coverset.evaluation"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(percent=percent, asked=percent_asked, count="{:,}".format, axis=_axis)
templates.tests.update(informative=coverage_is_informative)


def to_html(evaluation: Evaluation) -> str:
    page = templates.get_template("report.html")
    return page.render(evaluation=evaluation, levels=levels(evaluation), notes=other_notes(evaluation))
