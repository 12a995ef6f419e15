"""npm's oidc-provider on loopback, and a person who signs in there."""

import json
import subprocess
import uuid
from contextlib import contextmanager, suppress

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.support.client import wait_until
from tests.support.servers import free_port


def new_key():
    key = RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 2048), as_dict=True)
    return {name: value for name, value in key.items() if name != "key_ops"} | {"kid": uuid.uuid4().hex}


class Provider:
    def __init__(self, folder):
        self._folder, self.port, self.key = folder, free_port(), new_key()
        self.issuer = f"http://127.0.0.1:{self.port}"
        self.settings = {"oidc_issuer": self.issuer, "oidc_client_id": "coverset"}

    @contextmanager
    def running(self, client):
        def answers():
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.issuer}/jwks", trust_env=False).is_success

        arguments = ["node", "provider.js", str(self.port), f"{client.base_url}/", json.dumps([self.key])]
        with subprocess.Popen(arguments, cwd=self._folder) as process:
            try:
                wait_until(answers)
                yield
            finally:
                process.kill()


def come_back(client, account):
    """What a browser has when the provider sends it back."""
    return_to = f"{client.base_url}/"
    attempt = client.post("/v1/sign-in", json={"return_to": return_to}).raise_for_status().json()
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        back = browser.get(browser.get(attempt["address"]).url, params={"account": account}).url.params
    assert back["state"] == attempt["state"]
    return {"code": back["code"], "return_to": return_to, "nonce": attempt["nonce"], "verifier": attempt["verifier"]}


def sign_in(client, account):
    return bearer(client.post("/v1/sign-in/token", json=come_back(client, account)).raise_for_status().json()["token"])


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
