"""Merged and ignored classes, advice, and the notes on a new job."""

import csv
import io
import json

import pytest

from tests.support.client import detail
from tests.support.data import by_patient, png, zipped
from tests.support.slides import analyse, known_tiles, mosaic, pyramid, state_scale, tile_rows

MERGE = "granulocyte:neutrophil,eosinophil"


def with_rare_eosinophils(patients=4):
    return {name: image for name, image in by_patient(25).items() if not name.startswith("eos")} | {
        name: image for name, image in by_patient(patients).items() if name.startswith("eos")
    }


def review(client, answer, label):
    return client.put(f"/v1/predictions/{answer['id']}/outcome", json={"label": label, "audited": True})


def test_a_merged_class_from_upload_to_audit(client):
    files = by_patient(25).items()
    renamed = {name.replace("eosinophil/patient-1", "Granulocyte/patient-1"): image for name, image in files}
    made = client.calibrate(renamed, merge=MERGE, coverage=["0.9", "granulocyte:0.96"])

    assert made["active"]
    assert [(each["label"], each["members"], each["guarantee"]["images"]) for each in made["classes"]] == [
        ("granulocyte", ["neutrophil", "eosinophil"], 50),
        ("lymphocyte", [], 25),
    ]
    assert client.get(client.model).json()["classes"] == ["neutrophil", "lymphocyte", "eosinophil"]
    for seed, label in enumerate(["eosinophil", "granulocyte"]):
        answer = client.predict(png(seed, 2), form={"patient": f"P{seed}"}).json()
        assert (answer["decision"], answer["headline"]) == ("single", "granulocyte")
        assert review(client, answer, label).json()["outcomes"][0]["label"] == label
    watched = client.get(f"{client.model}/monitoring").json()["classes"][0]
    assert (watched["audited"]["patients"], watched["audited"]["coverage"], watched["drift"]["observations"]) == (
        2,
        1,
        2,
    )
    assert [row["covered"] for row in csv.DictReader(io.StringIO(client.get("/v1/predictions.csv").text))] == [
        "True"
    ] * 2
    assert client.predict(coverage="granulocyte:0.99").json()["classes"][0]["guarantee"]["patients_needed"] == 74
    assert "merged into granulocyte" in detail(client.predict(coverage="neutrophil:0.9"), 422)
    report = client.get(f"{client.model}/calibrations/{made['id']}/report", params={"format": "json"}).json()
    assert [each["label"] for each in report["classes"]] == ["granulocyte", "lymphocyte"]


def test_missed_members_ring_the_merged_classes_alarm(client):
    client.calibrate(merge=MERGE)

    for seed in range(15):
        answer = client.predict(png(seed, 1), form={"patient": f"P{seed}"}).json()
        review(client, answer, ["neutrophil", "eosinophil"][seed % 2])

    assert [each["label"] for each in client.get(client.model).json()["alarms"]] == ["granulocyte"]


def test_an_ignored_class_from_upload_to_audit(client):
    made = client.calibrate(by_patient(25), ignore="Neutrophil")

    found, other = client.predict(png(3, 0)).json(), client.predict(png(3, 1)).json()

    assert made["ignored"] == found["ignored"] == other["ignored"] == ["neutrophil"]
    assert (found["decision"], found["prediction_set"], found["likeliest"]) == ("empty", [], "neutrophil")
    assert (other["decision"], other["prediction_set"]) == ("single", ["lymphocyte"])
    assert any("Ignored" in note and "neutrophil" in note for note in other["notes"])
    recorded = review(client, found, "neutrophil").json()
    assert (recorded["headline"], recorded["outcomes"][0]["label"]) == (found["headline"], "neutrophil")
    assert client.get(f"{client.model}/monitoring").json()["other_diagnoses"]["audited"] == 1
    report = client.get(f"{client.model}/calibrations/{made['id']}/report", params={"format": "json"}).json()
    assert report["results"][0]["single"] == pytest.approx(made["expected_single"])
    assert 0.5 < made["expected_single"] <= 2 / 3


@pytest.mark.parametrize(
    ("options", "labels", "likeliest"),
    [
        ({"merge": MERGE}, ["granulocyte", "lymphocyte"], {"granulocyte", "lymphocyte"}),
        ({"ignore": "neutrophil"}, ["lymphocyte", "eosinophil"], {"neutrophil", "lymphocyte", "eosinophil"}),
    ],
)
def test_a_slides_tiles_get_the_answers_that_they_get_alone(home, serve, options, labels, likeliest):
    state_scale(home)
    (client := serve()).calibrate(**options)

    job = analyse(client, pyramid(mosaic(known_tiles())))

    assert [each["label"] for each in job["result"]["legend"] if each["label"]] == labels
    features = client.get(f"/v1/jobs/{job['id']}/tiles.geojson").json()["features"]
    seen = set()
    for row, feature in zip(tile_rows(client, job), features, strict=True):
        alone = client.predict(known_tiles()[int(row["minx"]) // 48, int(row["miny"]) // 48]).json()
        chances = alone["ignored_probabilities"] | {each["label"]: each["probability"] for each in alone["classes"]}
        assert {label: float(row[f"prob_{label}"]) for label in chances} == chances
        assert {label: feature["properties"]["measurements"][f"prob_{label}"] for label in chances} == chances
        assert (row["prediction_set"], row.get("ignored")) == ("|".join(alone["prediction_set"]), options.get("ignore"))
        seen.add(alone["likeliest"])
    assert seen == likeliest


def test_bad_options_are_refused_before_any_work(client):
    for options, message in [
        ({"merge": "m:neutrophil,platelet"}, "doesn't have"),
        ({"ignore": "platelet"}, "doesn't have"),
        ({"merge": "neutrophil,eosinophil"}, "a name, a colon"),
        ({"merge": "m:neutrophil,Neutrophil"}, "fewer than two different"),
        ({"merge": [MERGE, "m:neutrophil,lymphocyte"]}, "only one merge"),
        ({"merge": MERGE, "ignore": "eosinophil"}, "both merged and ignored"),
        ({"merge": "Lymphocyte:neutrophil,eosinophil"}, "which is another class"),
        ({"merge": MERGE, "ignore": "lymphocyte"}, "Fewer than two classes"),
        ({"ignore": "eosinophil", "coverage": "eosinophil:0.9"}, "eosinophil is ignored"),
    ]:
        assert message in detail(client.submit(by_patient(1), **options), 422)
    assert "Every image" in detail(client.submit({"neutrophil/p/1.png": png(1)}, ignore="neutrophil"), 422)
    assert client.get("/v1/jobs").json() == []


def test_a_shortfall_is_told_at_once_and_its_advice_can_be_sent_back(client):
    accepted = client.submit(with_rare_eosinophils()).json()

    assert accepted["notes"][0] == (
        "eosinophil has 4 patient(s), and needs 15 more for 95% coverage. With those it has, it could reach 80%."
    )
    assert "merge=" in accepted["notes"][1]
    job = client.finished(accepted)
    assert client.get("/v1/jobs").json()[0]["notes"] == job["notes"] == accepted["notes"]
    *offers, patients = job["result"]["advice"]
    assert (len(offers), patients["patients_needed"]) == (3, {"eosinophil": 15})
    assert offers[0]["message"] in client.get(f"{client.model}/calibrations/{job['result']['id']}/report").text
    for offer in offers:
        again = client.run_job(with_rare_eosinophils(), **offer["options"])
        assert (again["notes"], again["result"]["expected_single"]) == ([], pytest.approx(offer["expected_single"]))


def test_the_commands_warn_advise_and_name_what_is_ignored(run, home):
    (archive := home / "cells.zip").write_bytes(zipped(with_rare_eosinophils()))
    (image := home / "cell.png").write_bytes(png(3, 2))

    code, printed, errors = run("calibrate", archive, "-m", "tiny")
    assert (code, "needs 15 more" in errors, "--ignore eosinophil" in printed) == (0, True, True)
    assert json.loads(run("calibrate", archive, "-m", "tiny", "--ignore", "eosinophil", "--json")[1])["active"]

    [row] = csv.DictReader(io.StringIO(run("predict", image, "-m", "tiny", "--csv")[1]))
    assert (row["ignored"], row["likeliest"], float(row["prob_eosinophil"]) > 0.9) == ("eosinophil", "eosinophil", True)
    assert "p_value_eosinophil" not in row
