"""Replicas and workers, as processes of their own on one PostgreSQL and one folder."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from sqlalchemy import select

from coverset.service.settings import Settings
from coverset.store import requests, retirements, streams
from coverset.store.home import Store
from coverset.store.parts import PART_ROWS
from coverset.store.tables import metadata
from tests.slides.test_jobs import STALLING
from tests.support.client import detail, wait_until, without_id
from tests.support.data import by_patient, png, zipped
from tests.support.servers import in_process, in_thread
from tests.support.slides import analyse, long_slide, result, state_scale, submit, tile_rows

pytestmark = pytest.mark.cluster


@contextmanager
def worker(*command):
    with subprocess.Popen([sys.executable, *(command or ["-m", "coverset"]), "worker"]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def replicas(home):
    """Both start at once, on an empty database."""
    state_scale(home)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        yield list(pool.map(lambda _: stack.enter_context(in_process(home, COVERSET_RUN_JOBS="false")), range(2)))


def test_replicas_agree_on_the_schema_the_calibration_and_the_keys(replicas, run, database_url):
    first, second = replicas
    with psycopg.connect(database_url) as connection:
        for table in ("alembic_version", "secret_checks"):
            assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (1,)
    with worker(), worker():
        calibrations = [first.calibrate(), second.calibrate(by_patient(21))]

    for turn in range(20):
        id = calibrations[turn % 2]["id"]
        replicas[turn // 2 % 2].post(f"{first.model}/calibrations/{id}/activate").raise_for_status()
        answers = [without_id(replica.predict().json()) for replica in replicas]
        assert answers[0] == answers[1]
        assert answers[0]["calibration"]["id"] == id

    key = {"Authorization": f"Bearer {run('keys', 'create')[1].strip()}"}
    assert [replica.get("/v1/models", headers=key).status_code for replica in replicas] == [200, 200]
    run("keys", "revoke", run("keys", "list")[1].splitlines()[1].split()[0])
    assert [replica.get("/v1/models", headers=key).status_code for replica in replicas] == [401, 401]


def test_a_killed_workers_slide_is_finished_by_the_other(replicas, home):
    first, second = replicas
    with worker("-c", STALLING) as doomed:
        first.calibrate()
        job = submit(first, long_slide()).json()
        wait_until((home / "store" / "uploads" / job["id"] / f"tiles-{PART_ROWS}.npy").exists)
        with worker() as survivor:
            second.calibrate()
            doomed.kill()
            resumed = tile_rows(second, second.finished(job))

            assert len({(row["minx"], row["miny"]) for row in resumed}) == len(resumed) == 9 * 144
            assert resumed == tile_rows(first, analyse(first, long_slide()))
            survivor.terminate()
            assert survivor.wait(60) == 0


def test_a_lost_connection_is_an_error_and_then_recovers(calibrated, database_url):
    with psycopg.connect(database_url.rpartition("/")[0] + "/postgres", autocommit=True) as connection:
        name = database_url.rpartition("/")[2]
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        assert "database" in detail(calibrated.predict(), 503)
        assert not calibrated.is_ready()
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    assert calibrated.predict().status_code == 200
    assert calibrated.calibrate()["active"]


def contents(folder, url):
    with closing(Store(folder, url)) as store, store.database.read() as connection:
        tables = metadata.sorted_tables
        return {table.name: connection.execute(select(table).order_by(*table.primary_key)).all() for table in tables}


def test_a_sqlite_store_moves_to_postgresql_whole(home, run, database_url):
    state_scale(home)
    with in_thread(Settings(database_url=None)) as client:
        key = client.headers["Authorization"] = f"Bearer {client.service.access.create('lead', 'admin')[1]}"
        client.calibrate()
        job = analyse(client, long_slide())
        tiles = result(client, job, "tiles.csv").text
        for seed in range(30):
            answer = client.predict(png(seed, kind=1), form={"patient": seed}).json()
            client.put(f"/v1/predictions/{answer['id']}/outcome", json={"label": "neutrophil", "audited": True})
        client.get(f"{client.model}/monitoring")
        files, headers = {"archive": zipped(by_patient(2, 40))}, {"Idempotency-Key": "once"}
        client.finished(client.post(f"{client.model}/validations", files=files, headers=headers).json())
        with client.service.store.database.write() as connection:
            requests.add_watched(connection, "an item")
            retirements.add(connection, "old", None)
            streams.save(connection, answer["calibration"]["id"], "", 0.5)
        assert "in use" in run("move-store")[2]
    before = contents(home / "store", None)
    assert "move-store" in run("keys", "list")[2]

    assert run("move-store")[0] == 0

    assert all(before.values())
    assert contents(home / "store", database_url) == before
    with in_thread(Settings()) as client:
        client.headers["Authorization"] = key
        assert client.predict(png(29, kind=1), form={"patient": 29}).json()["classes"] == answer["classes"]
        assert len(client.get("/v1/predictions", params={"patient": 29}).json()["results"]) == 2
        assert result(client, job, "tiles.csv").text == tiles
        assert client.calibrate()["active"]
