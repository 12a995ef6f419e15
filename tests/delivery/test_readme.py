"""The README's commands, as they are written."""

import os
import re
import signal
import subprocess

import pytest

from tests.conftest import ROOT
from tests.support.client import Client, wait_until
from tests.support.data import by_patient, png, zipped

pytestmark = pytest.mark.delivery


def test_the_readmes_commands_work(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    serve, *commands = [line for line in "".join(blocks).splitlines() if line != "make test"]
    for name in ("examples", ".venv"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "labelled.zip").write_bytes(zipped(by_patient()))
    (tmp_path / "new-images").mkdir()
    (tmp_path / "new-images" / "cell.png").write_bytes(png(500))
    environment, printed = (
        os.environ | {f"COVERSET_{name.upper()}": str(tmp_path / name) for name in ("store", "models")},
        [],
    )

    with (
        subprocess.Popen(serve, shell=True, cwd=ROOT, env=environment, process_group=0) as server,
        Client("http://127.0.0.1:8000") as client,
    ):
        try:
            wait_until(client.is_ready, 600)
            for command in commands:
                printed.append(subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment, text=True))
                wait_until(lambda: all(job["finished_at"] for job in client.get("/v1/jobs").json()))
        finally:
            os.killpg(server.pid, signal.SIGTERM)

    for expected, output in zip(
        ['"source":"reference"', '"kind":"adaptation"', "succeeded", "cell.png"], printed, strict=True
    ):
        assert expected in output
