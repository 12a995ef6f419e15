import csv
import getpass
import io
import json

import pytest
from sqlalchemy import exc

from coverset.errors import StoreUnavailable
from coverset.store.tables import trail
from tests.support.cases import ask
from tests.support.data import by_patient, png, zipped
from tests.support.sign_in import bearer


def test_each_deed_is_there_once_with_its_doer_and_no_patient(client, run, home):
    client.headers.update(bearer(run("keys", "create", "--name", "lead", "--role", "admin")[1].strip()))
    calibration, whose = client.calibrate(), {"patient": "MRN-4711", "reference": "ACC-0815"}
    client.post(f"{client.model}/calibrations/{calibration['id']}/activate")
    form = {"name": "own", "base": "tiny"}
    client.finished(client.post("/v1/models", files={"archive": zipped(by_patient())}, data=form).json())
    answer, case = client.predict(form=whose).json(), ask(client, [png(1)], form=whose)
    for label in ("lymphocyte", "lymphocyte", None):
        client.put(f"/v1/predictions/{answer['id']}/outcome", json={"label": label})
    client.get("/v1/predictions.csv", params=whose)
    client.get(f"/v1/jobs/{case['id']}/report.html")
    client.delete(f"/v1/jobs/{case['id']}/results")
    for _ in range(2):
        client.delete("/v1/models/own")
    client.delete("/v1/predictions", params={"patient": "MRN-4711"})
    run("retire", "own", "--undo")
    run("backup", home / "copy")
    run("keys", "revoke", client.service.access.create("spare", "review")[0])

    response, user = client.get("/v1/audit"), getpass.getuser()
    entries = response.json()["results"][::-1]
    made = ["calibration_made", "calibration_activated"]
    by_lead = [*made, made[1], "model_made", *made, "outcome_entered", "outcome_corrected", "exported", "exported"]
    by_lead += ["results_deleted", "model_retired", "purged"]
    by_command = ["model_restored", "exported", "key_made", "key_revoked"]
    assert [(each["action"], each["actor"]["name"]) for each in entries] == [
        ("key_made", user),
        *((action, "lead") for action in by_lead),
        *((action, user) for action in by_command),
    ]
    assert entries[-5]["details"] == {"of_a_patient": True, "before": None, "predictions": 1}
    hashes = [each[:16] for each in client.service.store.subject_hashes(**whose).values()]
    assert not [secret for secret in [*whose.values(), *hashes, answer["id"], case["id"]] if secret in response.text]
    first = client.get("/v1/audit", params={"action": "exported", "limit": 2}).json()
    rest = client.get("/v1/audit", params={"action": "exported", "cursor": first["next_cursor"]}).json()
    assert (len(first["results"]), len(rest["results"]), rest["next_cursor"]) == (2, 1, None)
    assert [*map(json.loads, run("audit", "--json")[1].splitlines())] == entries[::-1]
    assert "lead (key)" in run("audit")[1]


@pytest.mark.parametrize("change", [trail.delete(), trail.update().values(action="purged")], ids=["delete", "update"])
def test_the_database_refuses_to_change_it(client, change):
    client.service.access.create("first", "admin")

    with pytest.raises((exc.DBAPIError, StoreUnavailable)) as refused, client.service.store.database.write() as open:
        open.execute(change)
    assert "can only be added to" in f"{refused.value} {refused.value.__cause__}"


def test_the_records_csv_says_what_the_screen_says(client):
    client.calibrate({name: image for name, image in by_patient().items() if "eosin" not in name or "-1/" in name})
    client.headers.update(bearer(client.service.access.create("=lead", "review")[1]))
    answers = [
        client.predict(png(500), form={"patient": "P-1", "reference": reference}, coverage=coverage).json()
        for reference, coverage in [("=H-1", "0.9"), ("H-2", "lymphocyte:0.8"), ("H-3", "0.9")]
    ]
    client.put(f"/v1/predictions/{answers[0]['id']}/outcome", json={"label": None})

    def rows(**search):
        return [*csv.DictReader(io.StringIO(client.get("/v1/predictions.csv", params=search).text))][::-1]

    first, second = rows(reference=["=H-1", "H-2"], patient="P-1")
    assert (first["outcome"], first["covered"], first["outcome_by"]) == ("None of these", "False", "'=lead")
    assert (second["outcome"], first["not_ruled_out"], first["headline"]) == ("", "eosinophil", answers[0]["headline"])
    assert (first["coverage"], second["coverage"]) == ("0.9", "neutrophil:0.95|lymphocyte:0.8|eosinophil:0.95")
    assert [(row["patient"], row["reference"]) for row in (first, second)] == [("P-1", "'=H-1"), ("P-1", "H-2")]
    codes = [(row["patient_code"], row["reference_code"], row["reference"]) for row in rows()]
    assert [len(set(column)) for column in zip(*codes, strict=True)] == [1, 3, 1]
