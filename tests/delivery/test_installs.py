"""Installed outside the checkout, the package serves the reference models."""

import site
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.conftest import ROOT
from tests.support.servers import in_process

pytestmark = pytest.mark.delivery


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT], check=True
    )
    (path,) = folder.glob("coverset-*.whl")
    with zipfile.ZipFile(path) as archive:
        assert {name.split("/")[0] for name in archive.namelist() if ".dist-info/" not in name} == {"coverset"}
    return path


@pytest.mark.parametrize("source", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_serves_the_reference_models(tmp_path, source):
    environment = tmp_path / "environment"
    venv.create(environment)
    python = environment / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", source(tmp_path)]
    subprocess.run(install, check=True)
    # Borrowing the dependencies saves gigabytes. The checkout's own link is a .pth file, which is not followed.
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    where = subprocess.check_output(
        [python, "-c", "import coverset; print(coverset.__file__)"], cwd=tmp_path, text=True
    )
    assert where.startswith(str(environment))

    with in_process(tmp_path, "blood-cells", [environment / "bin" / "coverset"]) as client:
        models = client.get("/v1/models").json()
        answer = client.predict((ROOT / "examples" / "synthetic-cell.png").read_bytes()).json()
        assert client.get("/").status_code == 200

    assert [(model["name"], model["status"]) for model in models] == [("blood-cells", "ready"), ("breast-idc", "ready")]
    assert answer["calibration"]["source"] == "reference"
