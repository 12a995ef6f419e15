import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    from tests.support.data import train_tiny_bundle

    path = tmp_path_factory.mktemp("bundles") / "tiny"
    train_tiny_bundle(path)
    return path


@pytest.fixture
def home(tmp_path, tiny_bundle, monkeypatch):
    """A lab's folder, which the environment points at: an empty store, and the model `tiny` alone."""
    shutil.copytree(tiny_bundle, tmp_path / "models" / "tiny")
    for name in [name for name in os.environ if name.startswith("COVERSET_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COVERSET_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("COVERSET_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("COVERSET_REFERENCE_MODELS", "false")
    return tmp_path


@pytest.fixture
def serve(home):
    from coverset.service.settings import Settings
    from tests.support.servers import in_thread

    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(in_thread(Settings(**settings)))


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture
def calibrated(client):
    client.calibration = client.calibrate()
    return client


@pytest.fixture
def run(home, monkeypatch, capsys):
    """Run a command, and return its exit code, output and errors."""
    from coverset.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["coverset", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
