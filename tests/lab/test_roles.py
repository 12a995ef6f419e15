"""Every route, for every role. A new route fails here until it is given its row."""

import pytest
from pydantic import ValidationError

from coverset.service.settings import Settings
from tests.support.cases import ask
from tests.support.data import by_patient, png, zipped
from tests.support.sign_in import bearer
from tests.support.slides import mosaic, pyramid, state_scale

ROLES = ("nobody", "predict", "review", "admin")
MODEL, JOB, ANSWER = "/v1/models/{model}", "/v1/jobs/{id}", "/v1/predictions/{id}"
SLIDE_FILES = ["tiles.csv", "tiles.geojson", "heatmap.png", "mask.png", "thumbnail.png", "overlay.png"]
CASE_FILES = ["report.html", "images.csv", "map.png", "message.hl7", "report.fhir.json"]
# The least role that may do it to another key's work. Deletions come last.
LEAST_ROLE = {
    "nobody": ["get /health/live", "get /health/ready"],
    "predict": [
        *(f"get {path}" for path in ("/metrics", "/v1/me", "/v1/models", "/v1/jobs")),
        *(f"get /v1/predictions{ending}" for ending in ("", ".csv")),
        *(f"get {MODEL}{rest}" for rest in ("", "/monitoring", "/validations")),
        *(f"get {MODEL}/calibrations{rest}" for rest in ("", "/{id}", "/{id}/report")),
        *(f"post {MODEL}/{rest}" for rest in ("predictions", "predictions/batch", "slides", "cases")),
    ],
    "review": [
        *(f"get {ANSWER}{rest}" for rest in ("", "/message.hl7", "/report.fhir.json")),
        f"put {ANSWER}/outcome",
        f"get {JOB}",
        *(f"get {JOB}/{name}" for name in [*SLIDE_FILES, *CASE_FILES]),
    ],
    "admin": [
        "get /v1/audit",
        "post /v1/models",
        *(f"post {MODEL}/{rest}" for rest in ("calibrations", "calibrations/{id}/activate", "validations", "restore")),
        f"post {JOB}/cancel",
        f"delete {JOB}/results",
        "delete /v1/predictions",
        f"delete {MODEL}",
    ],
}


def test_every_route_for_every_role(home, serve):
    state_scale(home)
    client = serve()
    tokens = {role: bearer(client.service.access.create(role, role)[1]) for role in ROLES[1:]} | {"nobody": {}}
    client.headers.update(tokens["admin"])
    calibration, slide = client.calibrate(), pyramid(mosaic({(0, 0): png(1), (1, 0): png(2)}))
    client.headers.update(bearer(client.service.access.create("another", "predict")[1]))
    answer, case = client.predict().json(), ask(client, [slide], "slides")
    analysed = client.finished(client.post(f"{client.model}/slides", files={"slide": slide}).json())
    client.service.worker.stop(0)
    waiting = client.post(f"{client.model}/slides", files={"slide": slide}).json()
    del client.headers["Authorization"]
    labelled, paths = {"files": {"archive": zipped(by_patient(first=30))}}, client.get("/openapi.json").json()["paths"]
    bodies = {
        "post predictions": {"files": {"image": png(1)}},
        **{f"post {last}": {"files": {"images": png(1)}} for last in ("batch", "cases")},
        **{"post slides": {"files": {"slide": slide}}, "post calibrations": labelled, "post validations": labelled},
        **{"post models": labelled | {"data": {"name": "own"}}, "put outcome": {"json": {"label": None}}},
        "delete predictions": {"params": {"patient": "P-1"}},
    }

    assert {f"{method} {path}" for path in paths for method in paths[path]} == set().union(*LEAST_ROLE.values())
    for least, routes in LEAST_ROLE.items():
        for method, path in map(str.split, routes):
            last = path.rpartition("/")[2]
            job = analysed if last in SLIDE_FILES else waiting if last == "cancel" else case
            id = (job if path.startswith(JOB) else answer if path.startswith(ANSWER) else calibration)["id"]
            for role in ROLES:
                address, body = path.format(model="tiny", id=id), bodies.get(f"{method} {last}", {})
                status = client.request(method, address, headers=tokens[role], **body).status_code
                is_hidden = role == "predict" and path.startswith((JOB, ANSWER))
                refusal = 401 if role == "nobody" else 404 if is_hidden else 403
                allowed = ROLES.index(role) >= ROLES.index(least)
                assert status in ((200, 202, 204) if allowed else (refusal,)), (method, path, role)
    assert [client.get("/v1/me", headers=tokens[role]).json()["name"] for role in ROLES[1:]] == [*ROLES[1:]]


@pytest.mark.parametrize(
    "settings",
    [{"oidc_issuer": "https://id.example"}, {"oidc_issuer": "http://localhost.example", "oidc_client_id": "coverset"}],
)
def test_half_or_unsafe_settings_for_sign_in_stop_the_start(settings):
    with pytest.raises(ValidationError, match="COVERSET_OIDC_ISSUER"):
        Settings(**settings)
