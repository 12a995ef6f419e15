import io
import json
import re

import numpy as np
import pytest
import typer
from pydantic import TypeAdapter
from rich.console import Console
from typer.testing import CliRunner

from coverset.cli.evaluate import evaluate as command
from coverset.conformal import calibrate
from coverset.errors import InvalidInput
from coverset.evaluation import Evaluation, Outputs, calibration_report, evaluate, to_html, to_json, to_terminal


def report(outputs, method="classwise"):
    coverage = [0.9] * len(outputs.classes)
    rule = calibrate(outputs.logits, outputs.labels, outputs.patients, method).rule(coverage)
    return calibration_report(
        outputs,
        title="<script>",
        method=method,
        score="lac",
        coverage=coverage,
        confidence=None,
        exclude_hardest=0,
        guaranteed_classes=None,
        guarantees=rule.guarantees,
    )


def test_a_stored_calibration_says_what_it_lacks_and_what_was_held_out(outputs):
    found = report(outputs)
    assert [each.patients_needed for each in found.classes] == [0, 0, 3]
    page = to_html(found)
    assert "on 147 of the 196 patients and measured on the other 49" in page
    assert page.count("Guaranteed") == 2
    assert page.count("In every set, so no finding") == 1
    assert TypeAdapter(Evaluation).validate_json(to_json(found)) == found


def test_a_marginal_calibration_is_not_called_guaranteed(outputs):
    assert "Guaranteed" not in to_html(report(outputs, "marginal"))


def test_a_calibration_of_one_patient_still_has_a_report():
    found = report(Outputs(np.eye(2), np.arange(2), ["a", "a"], ("x", "y")))
    assert found.results == ()
    assert "Nothing could be measured" in to_html(found)


def test_the_page_stands_alone_and_keeps_names_as_text(outputs):
    page = to_html(report(outputs))
    assert "&lt;b&gt;atypical" in page
    assert page.count("<circle") == 3
    assert not re.search(r"<script|<b>|<link|src=|href=|url\(|@import|case-\d", page)


def test_the_terminal_keeps_names_as_text(outputs):
    console = Console(file=io.StringIO(), width=100)
    console.print(to_terminal(evaluate(outputs, coverages=[0.9], splits=3)))
    assert "[bold]<b>atypical" in console.file.getvalue()
    assert "rare needs 3 more patients" in console.file.getvalue()


def test_with_many_classes_only_the_least_covered_are_plotted():
    labels = np.arange(2000) % 40
    logits = np.random.default_rng(0).normal(size=(2000, 40)) + 4 * np.eye(40)[labels] * (labels < 39)[:, None]
    outputs = Outputs(logits, labels, None, [f"class {index}" for index in range(40)])
    page = to_html(evaluate(outputs, methods=["marginal"], coverages=[0.9], splits=3))
    assert page.count("<circle") == 30
    assert 'rowspan="1">class 39<' in page


@pytest.fixture
def run(outputs, tmp_path):
    arrays = {name: getattr(outputs, name) for name in ("logits", "labels", "patients", "classes")}
    np.savez(tmp_path / "saved.npz", **arrays)
    app = typer.Typer()
    app.command()(command)
    return lambda *options: CliRunner().invoke(app, [str(tmp_path / "saved.npz"), "--splits", "3", *map(str, options)])


def test_the_command_prints_json_and_writes_the_page(run, tmp_path):
    result = run("--coverage", 0.8, "--coverage", "Rare:0.5", "--score", "aps", "--json", "--html", tmp_path / "r.html")
    results = json.loads(result.stdout)["results"]
    assert [(each["method"], each["score"]) for each in results] == [
        (m, "aps") for m in ("classwise", "marginal", "ccaps")
    ]
    assert [each["asked"] for each in results[0]["classes"]] == [0.8, 0.8, 0.5]
    assert "<svg" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_the_command_prints_a_table_for_each_coverage(run):
    assert re.findall(r"Asked: (\d+)%", run().stdout) == ["90", "95", "99"]
    assert json.loads(run("--unit", "image", "--json").stdout)["unit"] == "image"


def test_the_command_never_writes_over_its_input(run, tmp_path):
    assert isinstance(run("--html", tmp_path / "saved.npz").exception, InvalidInput)
