"""Against a real provider on loopback."""

import time

import hl7
import jwt
import pytest

from tests.support.client import detail, wait_until
from tests.support.data import png
from tests.support.sign_in import Provider, bearer, come_back, new_key, sign_in

pytestmark = pytest.mark.delivery
REVIEWER = "reviewer-1 staff coverset-review"


def me(client, headers):
    return client.get("/v1/me", headers=headers)


def test_from_a_dropped_file_to_a_message_an_outcome_and_the_trail(calibrated, serve, provider, home, run):
    client = serve(**provider.settings)
    (home / "in").mkdir()
    (home / "in" / "H27-0412.png").write_bytes(png(500, 1))

    assert run("watch", home / "in", "--out", home / "out", "--model", "tiny", "--settle", 0, "--once")[0] == 0
    [path] = (home / "out").glob("*.hl7")
    message = hl7.parse(path.read_bytes())
    assert (message["MSH.F9"], message["OBR.F3"], message["OBR.F25"]) == ("ORU", "H27-0412", "P")
    assert "possibly lymphocyte" in message["OBX.F5"]

    with provider.running(client):
        reviewer, admin = sign_in(client, REVIEWER), sign_in(client, "lead-1 coverset-admin coverset-review")
        [found] = client.get("/v1/predictions", params={"reference": "H27-0412"}, headers=reviewer).json()["results"]
        saved = client.put(f"/v1/predictions/{found['id']}/outcome", json={"label": "lymphocyte"}, headers=reviewer)

        assert (found["id"], saved.json()["outcomes"][0]["entered_by"]) == (message["OBR.F20"], "reviewer-1")
        assert "manages your account" in detail(client.get("/v1/audit", headers=reviewer), 403)
        trail = client.get("/v1/audit", params={"target": found["id"]}, headers=admin)
    entries = [(each["action"], each["actor"]["kind"]) for each in trail.json()["results"]]
    assert entries == [("outcome_entered", "person"), ("exported", "command"), ("exported", "command")]
    assert (trail.json()["results"][0]["actor"]["name"], "H27" in trail.text) == ("reviewer-1", False)
    assert run("keys", "list")[1].count("\n") == 1


def test_roles_come_from_the_claim_and_loopback_is_no_longer_open(calibrated, serve, provider):
    client = serve(**provider.settings | {"oidc_client_id": "confidential", "oidc_client_secret": "a secret"})
    with provider.running(client):
        bench = sign_in(client, "bench-1 coverset-predict")
        without = client.post("/v1/sign-in/token", json=come_back(client, "visitor-1 admin"))
        swapped = client.post("/v1/sign-in/token", json=come_back(client, REVIEWER) | {"nonce": "another"})
        stolen = client.post("/v1/sign-in/token", json=come_back(client, REVIEWER) | {"verifier": "x" * 64})

    assert "Sign in" in detail(client.get("/v1/models"), 401)
    assert me(client, bench).json().items() >= {"kind": "person", "name": "bench-1", "role": "predict"}.items()
    assert "has no role here" in detail(without, 403)
    assert ("another sign-in" in detail(swapped, 401), "refused" in detail(stolen, 401)) == (True, True)
    client.headers.update(bench)
    assert client.predict().json()["id"] == client.get("/v1/predictions").json()["results"][0]["id"]
    assert calibrated.post("/v1/sign-in", json={}).status_code == 404


def test_a_token_expires_and_can_be_renewed(serve, provider):
    client = serve(**provider.settings)
    with provider.running(client):
        tokens = client.post("/v1/sign-in/token", json=come_back(client, "brief coverset-review")).json()
        wait_until(lambda: me(client, bearer(tokens["token"])).status_code != 200)

        assert "expired" in detail(me(client, bearer(tokens["token"])), 401)
        renewed = client.post("/v1/sign-in/token", json={"refresh": tokens["refresh"]}).json()
        assert me(client, bearer(renewed["token"])).json()["name"] == "brief"


def test_tokens_for_another_audience_or_from_another_issuer_or_signer_are_refused(serve, provider, provider_folder):
    (twin := Provider(provider_folder)).key = provider.key
    client, elsewhere = serve(**provider.settings), serve(**twin.settings)
    other = {"oidc_issuer": provider.issuer, "oidc_client_id": "another-application"}
    with provider.running(client), twin.running(elsewhere):
        own, foreign = sign_in(client, REVIEWER), sign_in(elsewhere, REVIEWER)

        assert "another application" in detail(me(serve(**other), own), 401)
        assert me(serve(**other, oidc_audience="coverset"), own).status_code == 200
        assert "another provider" in detail(me(client, foreign), 401)
        claims = {
            "iss": provider.issuer,
            "aud": "coverset",
            "sub": "x",
            "exp": time.time() + 99,
            "roles": "coverset-admin",
        }
        for key, algorithm in [
            (None, "none"),
            (jwt.PyJWK({"kty": "oct", "k": "k" * 48}), "HS256"),
            (jwt.PyJWK(new_key()), "RS256"),
        ]:
            token = jwt.encode(claims, key, algorithm, {"kid": provider.key["kid"]})
            assert "not valid" in detail(me(client, bearer(token)), 401)
        assert detail(me(client, bearer("a.b.c")), 401)


def test_rotated_keys_are_followed_and_keys_work_while_the_provider_is_down(calibrated, serve, provider, monkeypatch):
    monkeypatch.setattr("coverset.service.sign_in._LEAST_AGE", 0)
    client, scanner = serve(**provider.settings), bearer(calibrated.service.access.create("scanner", "predict")[1])
    with provider.running(client):
        old = sign_in(client, REVIEWER)

    assert me(client, old).status_code == 200
    restarted = serve(**provider.settings)
    assert "can't be reached" in detail(me(restarted, old), 503)
    assert "can't be reached" in detail(restarted.post("/v1/sign-in", json={"return_to": "http://127.0.0.1/"}), 503)
    restarted.headers.update(scanner)
    assert restarted.predict().status_code == restarted.get("/health/ready").status_code == 200

    provider.key = new_key()
    with provider.running(client):
        assert me(client, sign_in(client, REVIEWER)).status_code == 200
        assert "not valid" in detail(me(client, old), 401)
