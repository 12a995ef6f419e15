"""One set for a whole case."""

import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

from coverset.service.settings import Settings
from coverset.store.parts import PART_ROWS
from tests.slides.test_jobs import STALLING, tiles_run
from tests.support.cases import TELLING, adapt, ask, cells, image_rows, in_folders, labelled, slide_of, submit
from tests.support.client import detail, wait_until, without_id
from tests.support.data import changed, zipped
from tests.support.servers import in_process, in_thread
from tests.support.slides import GLASS, SIDE, long_slide, pyramid


def test_a_diagnosis_that_a_few_cells_carry_is_found_and_they_are_shown(lab):
    model = lab.get(lab.model).json()
    assert (model["level"], model["calibration"]["images"], model["engine"]) == ("case", 40, "onnx-int8")

    answers = {(case, label): ask(lab, cells(case, label))["result"] for case, label in labelled(12, 100)}

    singles = {key: each for key, each in answers.items() if each["decision"] == "single"}
    assert len(singles) >= 8
    for (_, label), answer in singles.items():
        assert (answer["prediction_set"], answer["unjudged"]) == ([label], [])
        assert all(each["guarantee"]["guaranteed"] and each["guarantee"]["approximate"] for each in answer["classes"])
        if label == "sick":
            assert {each["index"] for each in answer["explanations"][0]["images"][:TELLING]} == set(range(TELLING))


def test_contributions_add_up_and_neither_order_nor_packing_matters(lab):
    sent = cells(101, "sick")
    job, backwards = (
        ask(lab, sent),
        ask(lab, [zipped({f"a/{n}.png": each for n, each in enumerate(sent[::-1])})], "archive"),
    )

    answer, rows = job["result"], image_rows(lab, job)
    [explanation] = answer["explanations"]
    log_p = np.log([each["probability"] for each in answer["classes"]])
    assert explanation["score"] == pytest.approx(log_p[1] - log_p.mean(), abs=1e-5)
    assert explanation["baseline"] + sum(float(row["contribution_sick"]) for row in rows) == pytest.approx(
        explanation["score"], abs=1e-3
    )
    assert backwards["result"]["classes"] == answer["classes"]
    assert [row["contribution_sick"] for row in image_rows(lab, backwards)] == [
        row["contribution_sick"] for row in rows[::-1]
    ]


def test_slides_answer_as_their_tiles_do_and_have_a_map(lab):
    sent = cells(101, "sick")
    images, slides = ask(lab, sent), ask(lab, [slide_of(sent[6:]), slide_of(sent[:6])], "slides")

    assert slides["result"]["classes"] == images["result"]["classes"]
    packed = zipped({"b.tif": slide_of(sent[6:]), "a.tif": slide_of(sent[:6])})
    assert ask(lab, [packed], "archive")["result"]["explanations"] == slides["result"]["explanations"]
    telling = slides["result"]["explanations"][0]["images"][:TELLING]
    assert {(each["index"], each["x"], each["y"]) for each in telling} == {(1, 0, 0), (1, SIDE, 0)}
    red, _, blue = np.asarray(Image.open(io.BytesIO(lab.get(f"/v1/jobs/{slides['id']}/map.png").content)), int).T
    x, y = np.nonzero(red - blue > 150)
    assert (x.min() > len(red) / 2, y.max() < 0.7 * red.shape[1]) == (True, True)
    assert "no such file" in detail(lab.get(f"/v1/jobs/{images['id']}/map.png"), 404)


def test_a_case_that_cannot_be_judged_rules_nothing_out_and_says_why(lab):
    sound, glass = cells(100, "healthy"), pyramid(np.full((200, 200, 3), GLASS, np.uint8))
    foreign = [changed(each, lambda pixels: 255 - pixels) for each in sound[:4]]
    for contents, field, reasons, words, unused in [
        (sound[:3], "images", ["too_few_images"], "at least 6", []),
        (sound[:1] * 12, "images", ["too_few_images"], "1 different", []),
        ([*sound, b"torn"], "images", ["unreadable"], "1 file(s) are unreadable", [12]),
        ([b"torn"], "images", ["unreadable"], "unreadable", [0]),
        ([*foreign, *sound[4:]], "images", ["unlike"], "out of scope", []),
        ([glass], "slides", ["no_tissue"], "No tissue", [0]),
        ([slide_of(sound), b"torn"], "slides", ["unreadable"], "not a slide", [1]),
        ([slide_of(sound, mpp=None)], "slides", ["unreadable"], "Give `mpp`", [0]),
    ]:
        answer = (job := ask(lab, contents, field))["result"]

        assert (answer["decision"], answer["prediction_set"]) == ("out_of_scope", ["healthy", "sick"])
        assert (answer["unjudged"], [each["index"] for each in answer["unused_files"]]) == (reasons, unused)
        assert words in answer["meaning"] and not any(each["guarantee"]["guaranteed"] for each in answer["classes"])
        assert "be judged" in lab.get(f"/v1/jobs/{job['id']}/report.html").text
        assert lab.get(f"/v1/predictions/{answer['id']}").json()["meaning"] == answer["meaning"]


def test_a_stray_calibration_case_lets_no_others_like_it_pass(lab):
    def foreign(case):
        return [changed(each, lambda pixels: pixels[..., ::-1]) for each in cells(case, "healthy")]

    stray = {f"healthy/stray/{number}.png": each for number, each in enumerate(foreign(300))}

    later = lab.calibrate(in_folders(20, 200) | stray, coverage="0.9")

    assert later["active"] and "calibration case(s) hold images unlike" in " ".join(later["notes"])
    assert [ask(lab, foreign(case))["result"]["unjudged"] for case in (301, 302)] == [["unlike"]] * 2


def test_what_cannot_work_is_refused_at_once(lab):
    assert "/cases" in detail(lab.predict(), 422)
    assert "/cases" in detail(lab.post(f"{lab.model}/slides", files={"slide": b"x"}), 422)
    assert "only one" in detail(lab.post(f"{lab.model}/cases", files={"images": b"x", "slides": b"x"}), 422)
    assert "not a ZIP" in detail(submit(lab, [b"x"], "archive"), 422)
    assert "by patient" in detail(lab.submit(in_folders(4, 200), unit="image"), 422)


def test_the_record_outcomes_monitoring_privacy_and_purges_work_on_cases(lab, home):
    job = ask(lab, cells(101, "sick"), form={"patient": "secret-patient"})
    kept, answer = ask(lab, cells(102, "healthy")), job["result"]

    [recorded] = lab.get("/v1/predictions", params={"patient": "secret-patient"}).json()["results"]
    assert (recorded["id"], recorded["classes"], recorded["calibration"]["level"]) == (
        answer["id"],
        answer["classes"],
        "case",
    )
    lab.put(f"/v1/predictions/{answer['id']}/outcome", json={"label": "sick", "audited": True}).raise_for_status()
    watched = lab.get(f"{lab.model}/monitoring").json()
    assert (
        watched["predictions"],
        watched["inputs"]["observations"],
        watched["classes"][1]["audited"]["patients"],
    ) == (2, 2, 1)
    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))
    assert not any(b"secret-" in path.read_bytes() for path in (home / "store").rglob("*") if path.is_file())

    assert lab.delete("/v1/predictions", params={"patient": "secret-patient"}).json() == {
        "predictions": 1,
        "slides": 0,
        "cases": 1,
    }
    assert [folder.name for folder in (home / "store" / "slides").iterdir()] == [kept["id"]]
    lab.headers["Authorization"] = f"Bearer {lab.service.access.create('bench', 'predict')[1]}"
    assert [lab.get(f"/v1/jobs/{kept['id']}{end}").status_code for end in ("", "/report.html")] == [404, 404]


def test_the_command_names_the_telling_files_and_agrees_with_the_api(lab, run, home):
    (folder := home / "patient").mkdir()
    for number, cell in enumerate(sent := cells(101, "sick")):
        (folder / f"cell-{number:02}.png").write_bytes(cell)
    (slide := home / "slide.tif").write_bytes(slide_of(sent))
    command = ["predict", "--case", "--model", "cases", "-o", home / "out"]

    code, shown, _ = run(*command, folder)
    assert (code, shown.startswith("single: sick"), "cell-00.png" in shown) == (0, True, True)
    assert sorted(path.name for path in home.glob("out/*/*")) == ["images.csv", "report.html", "summary.json"]
    for paths in ([slide], sorted(folder.iterdir())):
        assert (
            json.loads(run(*command, "--json", *paths)[1])["result"]["classes"] == ask(lab, sent)["result"]["classes"]
        )
    (folder / "torn.png").write_bytes(b"torn")
    code, _, errors = run(*command, folder)
    assert (code, "torn.png:" in errors) == (1, True)


@pytest.mark.slow
def test_a_killed_job_resumes_where_it_stopped(home):
    with in_thread(Settings()) as client:
        adapt(client)
        whole = ask(client, [long_slide()], "slides")["result"]
    with in_process(home, command=(sys.executable, "-c", STALLING)) as client:
        client.model = "/v1/models/cases"
        job = submit(client, [long_slide()], "slides").json()
        wait_until((home / "store" / "uploads" / job["id"] / f"onnx-int8-0-{PART_ROWS}.npz").exists)

    with in_thread(Settings()) as client:
        assert without_id(client.finished(job)["result"]) == without_id(whole)
        assert 0 <= tiles_run(client, "cases") - (whole["images"] - 2 * PART_ROWS) < 100
