import json
import subprocess
import sys

import pytest

from tests.support.data import png


def test_the_schema_needs_no_server(client, run):
    code, printed, _ = run("openapi")

    assert (code, json.loads(printed)) == (0, client.get("/openapi.json").json())


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(calibrated, home):
    job = calibrated.get("/v1/jobs").json()[0]
    known = {"calibrations/": calibrated.calibration, "jobs/": job, "predictions/": calibrated.predict(png(1)).json()}
    # Real ids some of the time, or nearly every request would end at a 404.
    (home / "schemathesis.toml").write_text(
        f"[dictionaries.ids]\nvalues = {json.dumps([each['id'] for each in known.values()])}\n"
        '[dictionaries.models]\nvalues = ["tiny"]\n'
        "[parameters]\n"
        '"path.id" = { dictionary = "ids", probability = 0.7 }\n'
        '"path.model" = { dictionary = "models", probability = 0.9 }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    arguments = [
        "run",
        f"{calibrated.base_url}/openapi.json",
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "25",
    ]
    arguments += ["--phases", "examples,coverage,fuzzing", "--generation-database", "none", "--no-color"]

    result = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *arguments], cwd=home, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout
