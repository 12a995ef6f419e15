import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from coverset.errors import InvalidInput
from coverset.schemas.options import PredictionOptions
from coverset.service import arrivals, watching
from tests.support.client import wait_until
from tests.support.data import png, zipped
from tests.support.slides import mosaic, pyramid, state_scale


@pytest.fixture
def home(home):
    state_scale(home)
    (home / "in").mkdir()
    return home


@pytest.fixture
def watcher(calibrated, home, monkeypatch):
    """Each look comes a second after the last."""
    clock = type("Clock", (), {"now": 0, "monotonic": lambda self: self.now})()
    for module in (arrivals, watching):
        monkeypatch.setattr(module, "time", clock)

    def watcher(pattern="(?P<reference>.+)", out="out", **more):
        options = watching.WatchOptions("tiny", pattern, PredictionOptions(), watching.FORMATS, 2, **more)
        made = watching.Watcher(calibrated.service, home / "in", home / out, options)

        def look(times=3):
            outcomes = []
            for _ in range(times):
                clock.now += 1
                outcomes += made.look()
            return outcomes

        return look

    return watcher


def drop(home, files):
    for name, content in files.items():
        (home / "in" / name).parent.mkdir(exist_ok=True)
        (home / "in" / name).write_bytes(content)


def written(home):
    """Without the part of each name that stands for its content."""
    names = (path.name.split(".") for path in (home / "out").iterdir())
    return sorted(".".join(part for part in name if len(part) != 8) for name in names)


def work(client, **search):
    jobs = client.get("/v1/jobs", params={"kind": "case", **search}).json()
    return len(client.get("/v1/predictions", params=search).json()["results"]), len(jobs)


def test_each_kind_of_item_is_answered_once_and_left_as_it_was(watcher, calibrated, home):
    slide = pyramid(mosaic({(0, 0): png(1), (1, 0): png(2)}))
    drop(
        home,
        {"H1_P7.png": png(500), "H2_P7/a.png": png(1), "H3_P8.zip": zipped({"a.png": png(2)}), "H4_P8/a.svs": slide},
    )
    drop(home, {"H5_P9.png": b"bad", "notes.png": png(1), ".DS_Store": b"x"})
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in (home / "in").rglob("*.*")}
    pattern = r"^(?P<reference>H\d+)_(?P<patient>P\d+)$"

    assert watcher(pattern)() == [True] * 4 + [False] * 2
    cases = [
        f"{name}.{kind}" for name in ("H2_P7", "H3_P8.zip", "H4_P8") for kind in ("fhir.json", "hl7", "html", "json")
    ]
    image = [f"H1_P7.png.{kind}" for kind in ("fhir.json", "hl7", "json")]
    assert written(home) == [*image, *cases, "H5_P9.png.error.txt", "notes.png.error.txt"]
    assert "No accession number" in (home / "out" / "notes.png.error.txt").read_text()
    assert (work(calibrated, patient="P7"), work(calibrated, reference="H4")) == ((1, 1), (0, 1))
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before} == before

    shutil.rmtree(home / "out")
    os.utime(home / "in" / "H1_P7.png", (1, 1))
    calibrated.delete("/v1/predictions", params={"before": "2999-01-01"})
    drop(home, {"H2_P7/note.txt": b"later", "H1_P7.xml": b"<a/>"})
    assert watcher(f"{pattern}|another")() == [False] * 2
    assert (work(calibrated), len(written(home))) == ((0, 0), 2)


def test_a_changed_item_says_so_and_files_can_be_written_again(watcher, calibrated, home):
    look = watcher()
    for seed in (500, 501):
        drop(home, {"H27.B9": png(seed), "x" * 252: png(1)})
        assert all(look())
    messages = sorted((path.read_text() for path in (home / "out").glob("H27*.hl7")), key=len)
    assert [("|H27.B9|" in each, "and has changed" in each) for each in messages] == [(True, False), (True, True)]

    assert (watcher(out="other", again=True)(), work(calibrated)) == ([True, True], (3, 0))


def test_what_is_still_arriving_waits(watcher, calibrated, home):
    look, image = watcher(), png(500)
    for size in range(100, 600, 100):
        drop(home, {"H1.png": image[:size], f"H2/{size}.png": png(size), "H3/a.png": image, "H3/b.png.part": image})
        assert look(2) == []
    drop(home, {"H2/last.png": png(1)})

    assert (look(), work(calibrated)) == ([False, True], (0, 1))
    assert json.loads(next((home / "out").glob("H2.????????.json")).read_text())["images"] == 6
    drop(home, {"H1.png": image})
    assert (look(), "H1.png.error.txt" in written(home)) == ([True], False)


def test_a_marker_says_when_a_folder_is_whole(watcher, home):
    look = watcher(marker="done.txt")
    drop(home, {"H1/a.png": png(1)})
    assert look(9) == []

    drop(home, {"H1/DONE.txt": b""})
    assert look() == [True]


def test_a_crash_before_the_files_are_written_records_nothing_twice(watcher, calibrated, home, monkeypatch):
    drop(home, {"H1.png": png(500), "H2/a.png": png(1)})
    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(watching, "write_whole", lambda *_: sys.exit())
            watcher()()
        assert watcher()()
        drop(home, {"H3/a.png": png(2)})

    assert work(calibrated) == (1, 2)


def test_a_passing_failure_is_said_and_tried_again(watcher, calibrated, home):
    look = watcher()
    drop(home, {"H1.png": png(500)})
    calibrated.delete(calibrated.model)

    assert look() == [False]
    assert "tried again. Model 'tiny' is retired" in (home / "out" / "H1.png.error.txt").read_text()
    calibrated.post(f"{calibrated.model}/restore")
    assert (look(12), len(written(home))) == ([True], 3)


@pytest.mark.parametrize("given", [{"out": "in/results"}, {"pattern": "("}, {"pattern": r"(\d+)"}, {"marker": "done"}])
def test_settings_that_cannot_work_are_refused(watcher, given):
    with pytest.raises(InvalidInput):
        watcher(**given)


@pytest.mark.slow
def test_the_command_runs_until_it_is_stopped(calibrated, home):
    command = [sys.executable, "-m", "coverset", "watch", "in", "--out", "out", "--model", "tiny", "--settle", "0.2"]
    with subprocess.Popen([*command, "--format", "hl7"], cwd=home, stderr=subprocess.PIPE, text=True) as process:
        drop(home, {"Secret-17.png": png(500)})
        [result] = wait_until(lambda: list(home.glob("out/*.hl7")))
        process.send_signal(signal.SIGTERM)

        assert ("Secret" in process.communicate(timeout=60)[1], process.returncode) == (False, 0)
    assert result.stat().st_mode == (home / "in" / "Secret-17.png").stat().st_mode
