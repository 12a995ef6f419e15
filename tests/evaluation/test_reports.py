import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import typer
from rich.console import Console
from typer.testing import CliRunner

from coverset.cli.evaluate import evaluate as command
from coverset.errors import InvalidInput
from coverset.evaluation import Outputs, evaluate, to_html, to_json, to_terminal


def test_the_terminal_keeps_names_as_text(outputs):
    text = in_terminal(evaluate(outputs, coverages=[0.9], splits=3))
    assert "[bold]<b>atypical" in text
    assert "rare needs 3 more patients" in text


def in_terminal(found):
    console = Console(file=io.StringIO(), width=300)
    console.print(to_terminal(found))
    return console.file.getvalue()


def test_every_form_says_that_mean_coverage_is_no_evidence(outputs):
    found = evaluate(outputs, coverages=[0.9], splits=3)
    for text in (in_terminal(found), to_html(found), to_json(found)):
        assert text.count("right by construction, whatever the model") == 1
        assert "be ruled out" in text
        assert "no finding" not in text


def test_caveats_come_before_any_figure_of_coverage(outputs):
    found = evaluate(replace(outputs, caveats=["Overlap was not checked."]), coverages=[0.9], splits=3)
    assert found.notes[0] == "Overlap was not checked."
    for text in (in_terminal(found), to_html(found)):
        assert text.count("Overlap was not checked.") == 1
        assert text.index("Overlap was not checked.") < text.index("Coverage")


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
