"""Learning from one label a case."""

import json
import shutil

import pytest

from coverset.images import File, Limits, control_files, list_labelled
from coverset.inference.controls import TOLERANCE
from tests.support.cases import adapt, ask, cells, in_folders, labelled, slide_of, submit_labelled
from tests.support.client import detail
from tests.support.data import TRAINING_SEEDS, by_patient, png, zipped


def listed(table):
    rows = [line.split(",") for line in table.splitlines()]
    files = [File(name, 1, lambda: b"x") for name in {row[0] for row in rows[1:]}]
    found = list_labelled(files, File("labels.csv", len(table), table.encode), None, 48, Limits(), None, "case")
    return sorted((case.patient, found.classes[case.label], len(case.members)) for case in found.images)


@pytest.mark.parametrize(
    "header", ["file,label,patient,reference", "file,dx,patient id,case id", "slide,label,case,Accession No."]
)
def test_a_reference_tells_a_patients_cases_apart(header):
    rows = "a.png,x,1,r1\nb.png,x,1,R1\nc.png,y,1,r2\nd.png,y,2,r1\ne.png,y,3,"

    assert listed(f"{header}\n{rows}") == [("1", "x", 2), ("1", "y", 1), ("2", "y", 1), ("3", "y", 1)]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/1.png": png(1), "b/2.png": png(2)}, "no patient ids"),
        ({"1.png": png(1), "2.png": png(2), "t.csv": b"file,label,patient\n1.png,a,p\n2.png,b,p"}, "different labels"),
        ({"1.png": b"1", "2.png": b"2", "t.csv": b"file,label,patient,case\n1.png,a,p,1\n2.png,a,p,"}, "reference is"),
        ({"1.svs": b"x", "2.svs": b"y", "t.csv": b"slide,label,patient\n1.svs,a,p"}, "belongs to no row"),
    ],
)
def test_what_names_and_tables_show_is_refused_at_once(client, files, words):
    assert words in detail(submit_labelled(client, files), 422)


def test_unreadable_trained_on_and_repeated_cases_fail_the_job(client):
    twin = {f"sick/twin/{number}.png": cell for number, cell in enumerate(cells(1, "sick"))}
    for extra, faulty in [
        ({"sick/p1/torn.png": b"torn"}, ["sick/p1/torn.png"]),
        ({"sick/p1/old.png": png(TRAINING_SEEDS[0])}, ["sick/p1/old.png"]),
        (twin, ["sick/p1/0.png", "sick/twin/0.png"]),
    ]:
        job = client.finished(submit_labelled(client, in_folders(6) | extra).json())

        assert sorted(fault["file"] for fault in job["error"]["faults"]) == faulty


@pytest.mark.parametrize("column", ["slide", "file"])
def test_slides_in_a_table_teach_as_their_tiles_do(client, home, column):
    files = {
        f"{case}-{half}.tif": slide_of(cells(case, label)[6 * half : 6 * half + 6])
        for case, label in labelled(20)
        for half in (0, 1)
    }
    rows = "".join(f"{case}-{half}.tif,{label},p{case}\n" for case, label in labelled(20) for half in (0, 1))

    cells_only = shutil.copytree(home / "models" / "tiny", home / "models" / "a-no-scale") / "config.json"
    cells_only.write_text(cells_only.read_text().replace('"tile_microns": 48', '"tile_microns": null'))
    files["slides.csv"] = f"{column},label,patient\n{rows}".encode()
    assert "states no scale" in detail(submit_labelled(client, files, base="a-no-scale"), 422)

    made = adapt(client, files, base=[])

    assert made["calibration"]["classes"] == adapt(client, in_folders(20), name="tiles")["calibration"]["classes"]


def test_a_patient_with_several_cases_counts_once(client):
    files = {
        f"{case}/{number}.png": cell for case, label in labelled(24) for number, cell in enumerate(cells(case, label))
    }
    rows = "".join(f"{case}/{n}.png,{label},p{case % 12},r{case}\n" for case, label in labelled(24) for n in range(12))

    made = adapt(client, files | {"t.csv": f"file,label,patient,reference\n{rows}".encode()})["calibration"]

    assert (made["level"], made["images"], made["patients"]) == ("case", 24, 12)
    assert [(each["guarantee"]["patients"], each["guarantee"]["images"]) for each in made["classes"]] == [(6, 12)] * 2


def test_new_cases_calibrate_exactly_and_evaluate_and_its_own_are_refused(lab, run, home):
    renamed = {name.replace("/p", "/q"): cell for name, cell in in_folders(2).items()}
    assert "trained or validated on this image" in lab.run_job(renamed)["error"]["detail"]

    later = lab.calibrate(in_folders(20, 200), coverage="0.9")

    assert (later["active"], later["level"], later["classes"][0]["guarantee"]["approximate"]) == (True, "case", False)
    assert ask(lab, cells(101, "sick"))["result"]["calibration"]["id"] == later["id"]
    assert lab.get(f"{lab.model}/calibrations/{later['id']}/report").status_code == 200
    (home / "new.zip").write_bytes(zipped(in_folders(20, 200)))
    code, printed, _ = run("evaluate", home / "new.zip", "--model", "cases", "--json", "--splits", 2)
    assert (code, json.loads(printed)["patients"]) == (0, 20)


def test_exact_and_a_choice_of_adapted_bases(client):
    image_model = adapt(client, by_patient(), name="own-cells", level="image")

    made = adapt(
        client,
        base=["own-cells", "own-cells"],
        exact="true",
        files={name.replace("/p", "/q"): cell for name, cell in in_folders().items()},
    )

    assert [
        (each["guarantee"]["patients"], each["guarantee"]["approximate"]) for each in made["calibration"]["classes"]
    ] == [(10, False)] * 2
    bundle = client.service.models.get("cases").bundle
    assert (made["base"], bundle.config.image_classes) == (
        image_model["model"],
        ("eosinophil", "lymphocyte", "neutrophil"),
    )
    assert "sick" in ask(client, cells(101, "sick"))["result"]["prediction_set"]
    assert adapt(client, in_folders(8, 300), name="again", base=["cases", "tiny"])["calibration"]["level"] == "case"


def test_the_exact_engines_agree_on_its_controls(lab):
    engines, controls = lab.service.models.get("cases").engines, list(control_files().values())

    exact, other, fast = (engines.control_logits(name, controls) for name in ("onnx-fp32", "torch-fp32", "onnx-int8"))

    assert abs(exact - other).max() < TOLERANCE / 2
    assert abs(exact - fast).max() > TOLERANCE * 10
