import csv
import io

from coverset.store.tables import metadata
from tests.support.client import detail
from tests.support.data import png


def ids(client, **search):
    return [each["id"] for each in client.get("/v1/predictions", params=search).raise_for_status().json()["results"]]


def test_the_record_can_be_searched(calibrated):
    first = calibrated.predict(png(1), form={"patient": "007", "reference": "A-1"}).json()["id"]
    second = calibrated.predict(png(2), form={"patient": "7"}, coverage="0.01").json()["id"]
    moment = calibrated.get(f"/v1/predictions/{second}").json()["created_at"]

    assert ids(calibrated) == ids(calibrated, model="tiny") == [second, first]
    assert (
        ids(calibrated, patient=" 007") == ids(calibrated, reference="A-1") == ids(calibrated, before=moment) == [first]
    )
    assert ids(calibrated, decision="empty") == ids(calibrated, since=moment.removesuffix("Z")) == [second]
    assert ids(calibrated, patient="' OR 1=1 --") == ids(calibrated, since="2999-01-01") == []


def test_pages_hold_each_prediction_once_even_as_more_arrive(calibrated):
    made = [calibrated.predict().json()["id"] for _ in range(5)]
    seen, search = [], {"limit": 2}
    while search.get("cursor", True):
        page = calibrated.get("/v1/predictions", params=search).json()
        seen += [each["id"] for each in page["results"]]
        search["cursor"] = page["next_cursor"]
        calibrated.predict()

    assert seen == made[::-1]


def test_a_correction_keeps_the_earlier_outcome(calibrated):
    address = f"/v1/predictions/{calibrated.predict(png(1)).json()['id']}/outcome"

    for label in ("Neutrophil", "neutrophil", None, "lymphocyte"):
        outcomes = calibrated.put(address, json={"label": label}).json()["outcomes"]

    assert [each["label"] for each in outcomes] == ["neutrophil", None, "lymphocyte"]
    assert "eosinophil" in detail(calibrated.put(address, json={"label": "basophil"}), 422)
    assert detail(calibrated.put(address, json={"label": "x" * 5000}), 413)
    assert detail(calibrated.put("/v1/predictions/none/outcome", json={"label": None}), 404)


def test_the_export_holds_every_page_with_outcomes(calibrated, monkeypatch):
    monkeypatch.setattr("coverset.service.record._ROWS_AT_ONCE", 2)
    made = [calibrated.predict(png(1)).json()["id"] for _ in range(5)]
    calibrated.put(f"/v1/predictions/{made[0]}/outcome", json={"label": "lymphocyte", "audited": True})

    rows = list(csv.DictReader(io.StringIO(calibrated.get("/v1/predictions.csv").text)))

    assert [row["id"] for row in rows] == made[::-1]
    assert rows[-1].items() >= {"prediction_set": "neutrophil", "outcome": "lymphocyte", "covered": "False"}.items()


def test_a_predict_key_sees_only_its_own_predictions(calibrated):
    other = calibrated.predict().json()["id"]
    calibrated.headers["Authorization"] = f"Bearer {calibrated.service.access.create('a', 'predict')[1]}"
    own = calibrated.predict().json()["id"]

    assert ids(calibrated) == [own]
    assert other not in calibrated.get("/v1/predictions.csv").text
    assert detail(calibrated.put(f"/v1/predictions/{other}/outcome", json={"label": None}), 404)
    assert detail(calibrated.delete("/v1/predictions", params={"before": "2999-01-01"}), 403)


def test_a_purge_by_patient_or_age_leaves_no_trace_of_them(calibrated, run, home):
    gone, kept = (calibrated.predict(form={"patient": name}).json()["id"] for name in ("gone", "kept"))
    calibrated.put(f"/v1/predictions/{gone}/outcome", json={"label": "neutrophil"})
    for unclear in ({}, {"patient": " "}, {"patinet": "gone"}):
        assert detail(calibrated.delete("/v1/predictions", params=unclear), 422)

    assert calibrated.delete("/v1/predictions", params={"patient": "gone"}).json() == {
        "predictions": 1,
        "slides": 0,
        "cases": 0,
    }

    store = calibrated.service.store
    with store.database.read() as connection:
        stored = repr([connection.execute(table.select()).all() for table in metadata.sorted_tables]).encode()
    stored += b"".join(path.read_bytes() for path in (home / "store").glob("coverset.db*"))
    assert [store.keyed_hash("patient", name).encode() in stored for name in ("gone", "kept")] == [False, True]
    assert gone.encode() not in stored
    assert ids(calibrated) == [kept]
    assert "Deleted 0 predictions" in run("purge", "--older-than", 1)[1]
    assert "Deleted 1 predictions" in run("purge", "--older-than", 0)[1]


def test_a_blank_filter_is_refused_rather_than_matching_everybody(calibrated):
    calibrated.predict(form={"patient": "7"})

    for path in ("/v1/predictions", "/v1/predictions.csv", "/v1/jobs"):
        for search in ({"patient": " "}, {"reference": ""}):
            assert detail(calibrated.get(path, params=search), 422)
