import os
import shutil
import subprocess
import uuid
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


@pytest.fixture(scope="session")
def tiny_tuning(tiny_bundle, tmp_path_factory):
    from tests.support.data import tune_tiny_bundle

    return tune_tiny_bundle(shutil.copytree(tiny_bundle, tmp_path_factory.mktemp("tuned") / "tiny"))


@pytest.fixture
def tuned(home, tiny_tuning):
    """The model `tiny` has the int8 engine and a scope. Ask for this before any server."""
    shutil.copy(tiny_tuning, home / "models" / "tiny")


@pytest.fixture
def database_url(request):
    """A new PostgreSQL database if TEST_DATABASE_URL names a server. Otherwise None, which means SQLite."""
    server = os.environ.get("TEST_DATABASE_URL")
    if not server or request.node.get_closest_marker("sqlite"):
        assert not request.node.get_closest_marker("cluster"), "set TEST_DATABASE_URL"
        yield None
        return
    import psycopg
    from sqlalchemy import make_url

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def home(tmp_path, tiny_bundle, monkeypatch, database_url):
    """A lab's folder, which the environment points at: an empty store, and the model `tiny` alone."""
    shutil.copytree(tiny_bundle, tmp_path / "models" / "tiny")
    for name in [name for name in os.environ if name.startswith("COVERSET_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COVERSET_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("COVERSET_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("COVERSET_REFERENCE_MODELS", "false")
    monkeypatch.setenv("COVERSET_DATABASE_URL", database_url or "")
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


@pytest.fixture(scope="session")
def provider_folder(tmp_path_factory):
    folder = shutil.copytree(ROOT / "tests" / "support" / "provider", tmp_path_factory.mktemp("sign-in") / "provider")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)
    return folder


@pytest.fixture
def provider(provider_folder):
    from tests.support.sign_in import Provider

    return Provider(provider_folder)
