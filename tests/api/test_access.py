import pytest

from tests.support.client import detail
from tests.support.data import by_patient
from tests.support.sign_in import bearer


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org"},
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_an_open_service_rejects_web_pages(client, headers):
    client.headers.update(headers)

    assert detail(client.submit(), 403)
    assert detail(client.get("/v1/models"), 403)


def test_an_open_service_takes_its_own_pages(client):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000"):
        assert client.get("/v1/jobs", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_an_open_service_behind_a_proxy_needs_a_key(client):
    assert "keys create" in detail(client.get("/v1/models", headers={"X-Forwarded-For": "192.0.2.1"}), 401)


def test_once_a_key_exists_only_the_static_pages_and_probes_need_none(calibrated):
    calibrated.service.access.create("first", "admin")

    assert calibrated.get("/v1/models", headers=bearer("wrong")).headers["www-authenticate"] == "Bearer"
    assert calibrated.get("/docs").status_code == 200


def test_roles_and_the_record_of_who_did_what(client):
    admin_id, admin = client.service.access.create("lead", "admin")
    user_id, user = client.service.access.create("scanner", "predict")
    client.headers.update(bearer(admin) | {"Host": "lab.example"})
    calibration = client.calibrate()
    failed = client.run_job(by_patient(2) | {"neutrophil/new/bad.png": b"bad"})

    client.headers.update(bearer(user))
    recorded = client.get(f"/v1/predictions/{client.predict().json()['id']}").json()

    assert (calibration["key_id"], calibration["activations"][0]["key_id"]) == (admin_id, admin_id)
    assert recorded["key_id"] == user_id
    assert detail(client.submit(), 403)
    assert detail(client.post(f"{client.model}/calibrations/{calibration['id']}/activate"), 403)
    assert detail(client.post(f"/v1/jobs/{failed['id']}/cancel"), 403)
    assert failed["error"]["faults"]
    assert "bad.png" not in client.get(f"/v1/jobs/{failed['id']}").text + client.get("/v1/jobs").text


def test_revoking_the_last_key_leaves_the_service_shut(client, run):
    _, token, _ = run("keys", "create", "--name", "[bold]scanner")
    assert client.get("/v1/jobs", headers=bearer(token.strip())).status_code == 200
    id, name, role, _ = run("keys", "list")[1].splitlines()[1].split()
    assert (name, role) == ("[bold]scanner", "predict")

    assert run("keys", "revoke", id)[0] == 0

    assert "revoked" in detail(client.get("/v1/jobs", headers=bearer(token.strip())), 401)
    assert detail(client.get("/v1/jobs"), 401)


def test_the_first_key_is_made_once_and_is_private(client):
    path = client.service.access.create_first()

    assert path.stat().st_mode & 0o077 == 0
    assert client.service.access.identify(path.read_text().strip()).role == "admin"
    assert client.service.access.create_first() is None
