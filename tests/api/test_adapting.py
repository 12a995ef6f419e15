"""A lab's own model from one upload."""

import json
import shutil
import subprocess
import sys

import pytest

from coverset.images import control_files
from coverset.inference.controls import TOLERANCE
from coverset.service.settings import Settings
from tests.support.client import detail, wait_until, without_id
from tests.support.data import TRAINING_SEEDS, by_image, changed, png, zipped
from tests.support.gate import held_engine
from tests.support.servers import in_process, in_thread

OWN = {"round": 1, "lobed": 0}

# A server that stands still between writing the bundle and committing the job.
STALLING = """
import threading
from coverset.jobs import adapt
adapt.saving = lambda *arguments: threading.Event().wait()
from coverset.cli import main
main()
"""


def other_lab(seed, kind):
    return changed(png(seed, kind), lambda pixels: pixels[..., ::-1] * 0.8 + 20)


def upload(patients=20, first=0):
    seeds = range(first, first + patients)
    return {f"{label}/p{seed}/{seed}.png": other_lab(seed, kind) for label, kind in OWN.items() for seed in seeds}


def submit(client, files=None, **form):
    return client.post(
        "/v1/models", files={"archive": zipped(files or upload())}, data={"name": "ours", "base": "tiny"} | form
    )


def adapt(client, files=None, **form):
    response = submit(client, files, **form)
    assert response.status_code == 202, response.text
    job = client.finished(response.json())
    assert job["status"] == "succeeded", job["error"]
    client.model = f"/v1/models/{job['result']['model']}"
    return job["result"]


def names(client, **query):
    return [model["name"] for model in client.get("/v1/models", params=query).json()]


def test_one_upload_gives_a_model_with_the_labs_classes_and_small_sets(client):
    made = adapt(client, coverage="0.9")

    model = client.get(client.model).json()
    assert (made["model"], made["base"], made["calibration"]) == ("ours", "tiny", model["calibration"])
    assert model.items() >= {"status": "ready", "classes": ["lobed", "round"], "engine": "onnx-int8"}.items()
    new = [
        (label, client.predict(other_lab(seed, kind)).json()) for label, kind in OWN.items() for seed in range(500, 520)
    ]
    assert sum(answer["decision"] == "single" and answer["prediction_set"] == [label] for label, answer in new) >= 30
    assert all(
        each["guarantee"]["approximate"] and each["guarantee"]["patients"] == 20 for each in new[0][1]["classes"]
    )
    assert "exact=true" in " ".join(new[0][1]["notes"])
    assert client.predict(png(500)).json()["decision"] == "out_of_scope"


def test_exact_holds_half_the_patients_out_and_says_so_at_once_if_they_are_too_few(client):
    response = submit(client, exact="true")
    assert "needs 18 more" in " ".join(response.json()["notes"])
    advice = client.finished(response.json())["result"]["calibration"]["advice"]
    assert [each["patients_needed"] for each in advice if each["kind"] in ("patients", "adapt")] == [
        {"lobed": 18, "round": 18}
    ]

    made = adapt(client, upload(40), name="larger", exact="true")

    assert [
        (each["guarantee"]["patients"], each["guarantee"]["approximate"]) for each in made["calibration"]["classes"]
    ] == [(20, False)] * 2


def test_its_own_and_its_bases_training_data_are_refused_and_new_patients_calibrate_exactly(client):
    refused = client.finished(submit(client, upload() | {"round/new/a.png": png(TRAINING_SEEDS[0])}).json())
    assert (refused["error"]["faults"][0]["file"], names(client)) == ("round/new/a.png", ["tiny"])
    adapt(client)

    for name, image in [
        ("round/new/a.png", other_lab(0, 1)),
        ("round/p3/a.png", other_lab(700, 1)),
        ("round/new/a.png", png(TRAINING_SEEDS[0])),
    ]:
        assert [fault["file"] for fault in client.run_job(upload(3, 100) | {name: image})["error"]["faults"]] == [name]
    later = client.calibrate(upload(20, 100))
    assert (later["active"], later["classes"][0]["guarantee"]["approximate"]) == (True, False)


def test_a_class_of_one_patient_does_not_make_the_model_seem_no_better_than_chance(client):
    strays = {f"stray{n}/q{n}/a.png": other_lab(300 + n, 1) for n in range(3)}

    assert "chance" not in " ".join(adapt(client, upload() | strays)["calibration"]["warnings"])


def test_the_exact_engines_agree_on_an_adapted_models_controls(client):
    adapt(client)
    engines, controls = client.service.models.get("ours").engines, list(control_files().values())

    exact, other, fast = (engines.control_logits(name, controls) for name in ("onnx-fp32", "torch-fp32", "onnx-int8"))

    assert abs(exact - other).max() < TOLERANCE / 10
    assert abs(exact - fast).max() > TOLERANCE * 10


def test_merged_and_ignored_classes_reach_the_new_model(client):
    files = by_image(30) | {"debris/1.png": other_lab(1, 0)}

    adapt(client, files, unit="image", merge="granulocyte:neutrophil,eosinophil", ignore="debris")

    answer = client.predict(png(3, 2)).json()
    assert (answer["decision"], answer["prediction_set"], answer["ignored"] != []) == ("single", ["granulocyte"], True)


def test_among_several_bases_the_one_that_fits_is_chosen(serve, home):
    blind = shutil.copytree(home / "models" / "tiny", home / "models" / "a-blind")
    config = json.loads((blind / "config.json").read_text())
    config["pretrained_cfg"]["std"] = [1e6] * 3
    (blind / "config.json").write_text(json.dumps(config))

    assert adapt(serve(), base=[])["base"] == "tiny"


@pytest.mark.parametrize(
    ("form", "files", "status", "words"),
    [
        ({"name": "tiny"}, None, 409, "taken"),
        ({"name": "../up"}, None, 422, "letters"),
        ({"name": []}, None, 422, "name"),
        ({"base": "none"}, None, 404, "tiny"),
        ({"coverage": "oval:0.9"}, None, 422, "lobed, round"),
        ({}, by_image(), 422, "unit=image"),
        ({"unit": "image"}, {"a/1.png": png(1), "b/2.png": png(2)}, 422, "at least 3 patients"),
        ({"unit": "image"}, {f"round/{seed}.png": png(seed) for seed in range(5)}, 422, "same label"),
        ({}, {f"class{seed}/p{seed}/a.png": png(seed) for seed in range(5)}, 422, "not ids"),
        ({}, upload() | {"NA/p1/a.png": png(1)}, 422, "label is missing"),
        ({}, upload() | {"round\x1b[0m/p1/a.png": png(1)}, 422, "control character"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(client, form, files, status, words):
    assert words in detail(submit(client, files, **form), status)
    assert client.get("/v1/jobs").json() == []


def test_only_an_admin_adapts_or_retires(client):
    client.headers["Authorization"] = f"Bearer {client.service.access.create('bench', 'predict')[1]}"

    for response in (submit(client), client.delete(client.model), client.post(f"{client.model}/restore")):
        assert detail(response, 403)


def test_a_cancelled_job_leaves_no_model_and_frees_its_name(tuned, client, home):
    with held_engine(client) as reached:
        job = submit(client).json()
        assert reached.wait(60)
        assert "already making" in detail(submit(client), 409)
        client.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()

    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))
    assert names(client) == ["tiny"]
    assert adapt(client)["calibration"]["active"]


@pytest.mark.slow
def test_a_model_that_a_kill_cut_short_stays_hidden_until_its_job_has_resumed(home):
    with in_process(home, command=(sys.executable, "-c", STALLING)) as client:
        job = submit(client).json()
        wait_until((home / "models" / "ours" / "head.safetensors").exists)
        assert (names(client), client.get("/v1/models/ours").status_code) == (["tiny"], 404)

    with in_thread(Settings()) as client:
        assert client.finished(job)["status"] == "succeeded"
        assert client.get("/v1/models/ours").json()["status"] == "ready"
        assert len(client.get("/v1/models/ours/calibrations").json()) == 1


def test_two_models_on_one_base_share_its_weights_and_engine(client):
    adapt(client)
    adapt(client, upload(first=100), name="second-scanner", tile_microns="50")

    base, first, second = map(client.service.models.get, ("tiny", "ours", "second-scanner"))

    assert base.bundle.weights is first.bundle.weights is second.bundle.weights
    assert first.engines.runner("onnx-int8").batched is second.engines.runner("onnx-int8").batched
    assert first.bundle.fingerprint != second.bundle.fingerprint


def test_a_retired_model_answers_no_more_and_its_record_stays(calibrated, run):
    answer = calibrated.predict().json()

    assert calibrated.delete(calibrated.model).json()["status"] == "retired"

    assert (names(calibrated), names(calibrated, retired=True)) == ([], ["tiny"])
    for response in (calibrated.predict(), calibrated.submit(), submit(calibrated)):
        assert "retired" in detail(response, 409)
    assert calibrated.get(f"/v1/predictions/{answer['id']}").json().items() >= answer.items()
    assert calibrated.get(f"{calibrated.model}/calibrations/{answer['calibration']['id']}/report").status_code == 200
    assert run("retire", "tiny", "--undo")[0] == 0
    assert without_id(calibrated.predict().json()) == without_id(answer)


def test_the_command_needs_no_torch_and_agrees_with_the_api(client, home):
    files = {f"{seed}-{kind}.png": other_lab(seed, kind) for kind in OWN.values() for seed in range(20)}
    table = "file;diagnosis;patient\n" + "".join(
        f"{n}-{kind}.png;{label};p{n}\n" for label, kind in OWN.items() for n in range(20)
    )
    (home / "cells.zip").write_bytes(zipped(files))
    (home / "table.csv").write_text(table)
    code = "import sys, coverset.cli as c; c.app(standalone_mode=False); assert 'torch' not in sys.modules"
    arguments = [
        "adapt",
        home / "cells.zip",
        "--labels",
        home / "table.csv",
        "--name",
        "typed",
        "--base",
        "tiny",
        "--json",
    ]

    made = json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments]))

    assert made["calibration"]["classes"] == adapt(client)["calibration"]["classes"]


def test_the_command_lists_faulty_rows(run, home):
    (home / "cells.zip").write_bytes(zipped(upload() | {"round/p0/torn.png": b"torn"}))

    code, _, errors = run("adapt", home / "cells.zip", "--name", "ours", "--base", "tiny")

    assert (code, "round/p0/torn.png" in errors) == (1, True)
