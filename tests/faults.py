"""Kills the service at random moments of its work, and checks that nothing acknowledged is lost.

python -m tests.faults --kills 100
"""

import argparse
import random
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from tests.support.client import wait_until
from tests.support.data import by_patient, png, train_tiny_bundle, zipped
from tests.support.servers import in_process


@dataclass
class Acknowledged:
    predictions: list = field(default_factory=list)
    jobs: list = field(default_factory=list)
    activations: list = field(default_factory=list)


def keep_busy(client, seen, chance, stop, archive):
    def predict():
        seen.predictions.append(client.predict(png(chance.randrange(20))).raise_for_status().json())

    def batch():
        results = client.batch({f"{seed}.png": png(seed) for seed in range(5)}).raise_for_status().json()["results"]
        seen.predictions.extend(result["prediction"] for result in results)

    def calibrate():
        if all(job["finished_at"] for job in client.get("/v1/jobs", params={"limit": 2}).json()[1:]):
            seen.jobs.append(client.submit(archive).raise_for_status().json()["id"])
        time.sleep(0.05)

    def activate():
        id = chance.choice(client.get(f"{client.model}/calibrations").json())["id"]
        calibration = client.post(f"{client.model}/calibrations/{id}/activate").raise_for_status().json()
        seen.activations.append((id, calibration["activations"][-1]))
        time.sleep(0.05)

    def repeat(action):
        with suppress(httpx.TransportError):
            while not stop.is_set():
                action()

    return [lambda action=action: repeat(action) for action in (predict, batch, calibrate, activate)]


def run(home, kills, seed=0):
    """`home` holds the model `tiny`."""
    chance, seen, archive = random.Random(seed), Acknowledged(), zipped(by_patient())
    variables = {"COVERSET_STORE": "store", "COVERSET_MODELS": "models", "COVERSET_REFERENCE_MODELS": "false"}
    for kill in range(kills):
        with in_process(home, **variables) as client, ThreadPoolExecutor(4) as pool:
            if kill == 0:
                first = client.calibrate()
            stop = threading.Event()
            workers = [pool.submit(worker) for worker in keep_busy(client, seen, chance, stop, archive)]
            time.sleep(chance.uniform(0.05, 1.5))
            client.process.kill()
            stop.set()
        for worker in workers:
            worker.result()
    with in_process(home, **variables) as client:
        check(client, seen, first)
        wait_until(lambda: not list((home / "store" / "uploads").iterdir()))
    with closing(sqlite3.connect(home / "store" / "coverset.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return seen


def check(client, seen, first):
    for answer in seen.predictions:
        assert client.get(f"/v1/predictions/{answer['id']}").json().items() >= answer.items()
    # A job may have been accepted just too late for its answer to arrive.
    jobs = [client.finished(job) for job in client.get("/v1/jobs", params={"limit": 1000}).json()]
    assert {job["id"] for job in jobs if job["status"] == "succeeded"} >= set(seen.jobs)
    calibrations = {each["id"]: each for each in client.get(f"{client.model}/calibrations").json()}
    assert sorted(calibrations) == sorted(job["result"]["id"] for job in jobs)
    for id, activation in seen.activations:
        assert activation in calibrations[id]["activations"]
    for id, calibration in calibrations.items():
        assert calibration["classes"] == first["classes"]
        client.post(f"{client.model}/calibrations/{id}/activate").raise_for_status()
        assert client.predict().json()["calibration"]["id"] == id


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train_tiny_bundle(Path(folder, "models", "tiny"))
        kept = run(Path(folder), options.kills, options.seed)
    print(f"{options.kills} kills lost none of:", {name: len(items) for name, items in vars(kept).items()})
