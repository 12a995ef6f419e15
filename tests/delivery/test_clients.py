"""The examples, run with freshly generated and unedited clients against a live server."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.support.cases import cells, in_folders
from tests.support.data import by_image, by_patient, png, zipped

pytestmark = pytest.mark.delivery
EXAMPLES = ROOT / "examples" / "clients"


def call(*command, cwd, check=True, **variables):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | {"PATH": path} | variables, capture_output=True, text=True
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def exercise(client, home, run):
    (home / "openapi.json").write_text(run("openapi")[1])
    (home / "cells.zip").write_bytes(zipped(by_patient()))
    (home / "no-ids.zip").write_bytes(zipped(by_image(2)))
    (home / "cell.png").write_bytes(png(3, kind=1))
    (home / "cases.zip").write_bytes(zipped(in_folders()))
    (home / "case.zip").write_bytes(zipped({f"{n}.png": cell for n, cell in enumerate(cells(90, "sick"))}))
    _, key = client.service.access.create("client", "admin")

    def exercise(runner, for_images, for_cases, **variables):
        def attempt(example, *arguments):
            command = (*runner, example, str(client.base_url), *arguments)
            return call(*command, cwd=home, check=False, COVERSET_KEY=key, **variables)

        refused, answered = (attempt(for_images, "tiny", each, "cell.png") for each in ("no-ids.zip", "cells.zip"))
        case = attempt(for_cases, "own", "cases.zip", "case.zip")
        assert case.stdout == "single sick\n", case.stderr
        assert "no patient ids" in refused.stderr
        assert "Traceback" not in refused.stderr
        assert answered.stdout == "single lymphocyte\n", answered.stderr

    return exercise


def test_the_python_client(exercise, home):
    call("openapi-python-client", "generate", "--path", "openapi.json", "--fail-on-warning", cwd=home)

    examples = (EXAMPLES / name for name in ("calibrate_and_predict.py", "adapt_and_ask_case.py"))
    exercise([sys.executable], *examples, PYTHONPATH="coverset-client")


def test_the_typescript_client(exercise, home):
    shutil.copytree(EXAMPLES / "typescript", home, dirs_exist_ok=True)
    for command in (["install", "--no-audit", "--no-fund"], ["run", "generate"], ["run", "check"]):
        call("npm", *command, cwd=home)

    exercise(["npx", "tsx"], "calibrate-and-predict.ts", "adapt-and-ask-case.ts")
