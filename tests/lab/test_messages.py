import hl7
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from tests.support.cases import adapt, ask, cells
from tests.support.client import detail
from tests.support.data import by_patient, png

AWKWARD = "A|B^C~D\\H\\E&F\\\\ µ\\"


def both(client, path, **whose):
    """Each as a library that didn't write it reads it, after the strictest checks."""
    text = client.get(f"{path}/message.hl7", params=whose).raise_for_status().text
    assert parse_message(text.rstrip("\r"), VALIDATION_LEVEL.STRICT).validate()
    message, response = hl7.parse(text), client.get(f"{path}/report.fhir.json", params=whose)
    report = DiagnosticReport.model_validate_json(response.text)
    count = len(message.segments("OBX"))
    lines = [" ".join(message.unescape(str(line)) for line in each[5]) for each in message.segments("OBX")]

    assert response.headers["content-type"] == "application/fhir+json"
    assert {message["OBR.F25"], *(message[f"OBX{number}.F11"] for number in range(1, count + 1))} == {"P"}
    assert ({report.status, *(each.status for each in report.contained)}, report.conclusionCode) == (
        {"preliminary"},
        None,
    )
    assert lines == [report.conclusion, *(each.valueString for each in report.contained)]
    assert lines[0].startswith("PRELIMINARY, NOT A DIAGNOSIS.")
    return message, report, lines


def test_users_text_stays_text(serve):
    client = serve(patient_authority="urn:oid:1.2.3")
    client.calibrate(merge=f"{AWKWARD}:neutrophil,eosinophil")
    whose = {"patient": "P\r\nOBX|1", "reference": AWKWARD}

    message, report, lines = both(client, f"/v1/predictions/{client.predict(form=whose).json()['id']}", **whose)

    assert (message["PID.F3"], message["OBR.F3"], report.identifier[1].value) == ("P  OBX|1", AWKWARD, AWKWARD)
    assert (message["PID.F3.R1.C4"], report.subject.identifier.system) == ("urn:oid:1.2.3",) * 2
    assert f"One possibility remains for one image, which is not the whole case: possibly {AWKWARD}." in lines[0]


def test_a_set_never_reads_as_one_diagnosis(calibrated):
    wide = calibrated.predict(coverage="0.99").json()
    _, _, lines = both(calibrated, f"/v1/predictions/{wide['id']}")

    assert "possibly neutrophil, lymphocyte or eosinophil" in lines[0]
    assert "Can't be ruled out: lymphocyte (coverage 99%)" in lines


@pytest.mark.parametrize("given", [{"reference": "H-2"}, {"reference": "H-1", "patient": "P-1"}])
def test_an_answer_is_never_filed_under_other_ids(calibrated, given):
    id = calibrated.predict(form={"reference": "H-1"}).json()["id"]

    assert "not sent with that" in detail(calibrated.get(f"/v1/predictions/{id}/message.hl7", params=given), 409)


def test_cases_and_counts(client):
    calibration = client.run_job(by_patient())
    counts = both(client, f"/v1/jobs/{ask(client, [png(500), png(501, 1)])['id']}")[2]
    adapt(client)
    job = ask(client, cells(90, "sick"), form={"reference": "H-1"})
    message, _, lines = both(client, f"/v1/jobs/{job['id']}", reference="H-1")
    unjudged = both(client, f"/v1/jobs/{ask(client, [png(1), b'bad'])['id']}")[2]

    assert counts[1].startswith("neutrophil: ")
    assert (message["OBR.F20"], "for this case: possibly sick" in lines[0]) == (job["result"]["id"], True)
    assert ("nothing is ruled out" in unjudged[0], "sick" in " ".join(unjudged[:2])) == (True, False)
    assert "No case's job" in detail(client.get(f"/v1/jobs/{calibration['id']}/message.hl7"), 404)
