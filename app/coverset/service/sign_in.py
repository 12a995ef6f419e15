"""The hospital's OpenID Connect provider: checking its tokens, and getting them for the console.

Nothing is asked of it until someone signs in, so keys work while it is down.
"""

import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
import jwt
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from pydantic import BaseModel, ConfigDict

from coverset.errors import Forbidden, Unauthenticated, Unavailable
from coverset.schemas.people import Role
from coverset.service.settings import Settings

log = structlog.get_logger()

_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_TIMEOUT_SECONDS, _CLOCK_SECONDS = 5, 60
# Its keys are fetched at most and at least this often. While it is down, the last ones serve for a day.
_LEAST_AGE, _FRESH_AGE, _MOST_AGE = 2, 300, 24 * 3600
_DOWN = "The sign-in provider can't be reached, or isn't the one in COVERSET_OIDC_ISSUER. Try again shortly."
_CAUSES: dict[type, str] = {
    jwt.ExpiredSignatureError: "The sign-in has expired.",
    jwt.InvalidAudienceError: "The token was made for another application.",
    jwt.InvalidIssuerError: "The token is from another provider.",
}


class Attempt(BaseModel):
    """A browser keeps this while it is away at the provider's `address`."""

    address: str
    state: str
    nonce: str
    verifier: str


class Grant(BaseModel):
    """The code that a browser came back with, and its attempt's secrets. Or else a refresh token."""

    model_config = ConfigDict(extra="forbid")

    code: str = ""
    return_to: str = ""
    nonce: str = ""
    verifier: str = ""
    refresh: str = ""


class Tokens(BaseModel):
    token: str
    refresh: str | None


class _Published(NamedTuple):
    endpoints: Mapping[str, Any]
    keys: list[jwt.PyJWK]
    at: float


class Provider:
    def __init__(self, settings: Settings) -> None:
        assert settings.oidc_issuer and settings.oidc_client_id
        self._settings, self._issuer, self._client_id = settings, settings.oidc_issuer, settings.oidc_client_id
        self._published: _Published | None = None
        self._tried, self._failed = -float("inf"), False
        self._fetching = threading.Lock()

    def verify(self, token: str) -> tuple[str, str, Role]:
        """Who it stands for, their name and their highest role."""
        claims, settings = self._claims(token), self._settings
        held = _claim(claims, settings.oidc_roles_claim)
        names = ("preferred_username", "name", "email", "sub")
        roles: dict[Role, str] = {
            "admin": settings.oidc_admin_role,
            "review": settings.oidc_review_role,
            "predict": settings.oidc_predict_role,
        }
        for role, value in roles.items():
            if value in (held if isinstance(held, list) else [held]):
                return f"{claims['iss']} {claims['sub']}", next(str(claims[n]) for n in names if claims.get(n)), role
        raise Forbidden(
            f"Your account has no role here. Its claim '{settings.oidc_roles_claim}' needs one of: "
            f"{', '.join(roles.values())}. Ask whoever manages your account."
        )

    def begin(self, return_to: str) -> Attempt:
        nonce, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(48)
        with self._client(return_to) as client:
            endpoint = self._known().endpoints["authorization_endpoint"]
            address, state = client.create_authorization_url(endpoint, code_verifier=verifier, nonce=nonce)
        return Attempt(address=address, state=state, nonce=nonce, verifier=verifier)

    def finish(self, grant: Grant) -> Tokens:
        with self._client(grant.return_to) as client:
            endpoint = self._known().endpoints["token_endpoint"]
            given = (
                client.refresh_token(endpoint, grant.refresh, scope=None)
                if grant.refresh
                else client.fetch_token(
                    endpoint, grant_type="authorization_code", code=grant.code, code_verifier=grant.verifier
                )
            )
        token = given.get("id_token", "")
        if not grant.refresh and self._claims(token).get("nonce") != grant.nonce:
            raise Unauthenticated("The provider's answer is for another sign-in. Sign in again.")
        self.verify(token)
        return Tokens(token=token, refresh=given.get("refresh_token"))

    @contextmanager
    def _client(self, return_to: str) -> Iterator[Any]:
        secret = self._settings.oidc_client_secret
        options: dict[str, Any] = {
            "scope": self._settings.oidc_scope,
            "code_challenge_method": "S256",
            "timeout": _TIMEOUT_SECONDS,
        }
        try:
            with OAuth2Client(
                self._client_id, secret and secret.get_secret_value(), redirect_uri=return_to, **options
            ) as client:
                yield client
        except AuthlibBaseError as error:
            log.warning("the provider refused a sign-in", reason=str(error.error)[:40])
            raise Unauthenticated("The provider refused the sign-in. Sign in again.") from None
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            log.warning("the provider can't be reached", error=error)
            raise Unavailable(_DOWN) from None

    def _claims(self, token: str) -> dict[str, Any]:
        try:
            claims = jwt.decode(
                token,
                self._key(jwt.get_unverified_header(token).get("kid")),
                _ALGORITHMS,
                audience=[*filter(None, [self._client_id, self._settings.oidc_audience])],
                issuer=self._issuer,
                leeway=_CLOCK_SECONDS,
                options={"require": ["exp", "sub"]},
            )
            # The leeway is for a provider whose clock is ahead, and doesn't lengthen a sign-in.
            if float(claims["exp"]) <= time.time():
                raise jwt.ExpiredSignatureError
        except (jwt.PyJWTError, TypeError) as error:
            raise Unauthenticated(f"{_CAUSES.get(type(error), 'The token is not valid.')} Sign in again.") from None
        return claims

    def _key(self, id: str | None) -> jwt.PyJWK:
        # A key that is unknown may be a new one.
        for age in (_FRESH_AGE, _LEAST_AGE):
            if found := next((each for each in self._known(age).keys if id in (None, each.key_id)), None):
                return found
        raise Unavailable(_DOWN) if self._failed else jwt.InvalidKeyError()

    def _known(self, age: float = _FRESH_AGE) -> _Published:
        def is_within(seconds: float) -> bool:
            return self._published is not None and time.monotonic() - self._published.at < seconds

        # While one caller renews keys that are merely old, the others go on with them.
        if not is_within(age) and self._fetching.acquire(age == _LEAST_AGE or not is_within(_MOST_AGE)):
            try:
                pause = _FRESH_AGE if age == _FRESH_AGE and is_within(_MOST_AGE) else _LEAST_AGE
                if time.monotonic() - self._tried > pause:
                    self._fetch()
            finally:
                self._fetching.release()
        if not is_within(_MOST_AGE) or self._published is None:
            raise Unavailable(_DOWN)
        return self._published

    def _fetch(self) -> None:
        try:
            with httpx2.Client(timeout=_TIMEOUT_SECONDS) as client:
                address = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
                endpoints = client.get(address).raise_for_status().json()
                if endpoints["issuer"] != self._issuer:
                    raise ValueError
                keys = jwt.PyJWKSet.from_dict(client.get(endpoints["jwks_uri"]).raise_for_status().json()).keys
            signing = [each for each in keys if each.public_key_use != "enc"]
            self._published, self._failed = _Published(endpoints, signing, time.monotonic()), False
        except (httpx2.HTTPError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
            log.warning("the provider's keys can't be fetched", error=error)
            self._failed = True
        self._tried = time.monotonic()


def _claim(claims: Any, name: str) -> Any:
    """A name may hold dots itself, or be a path, as Keycloak's `realm_access.roles` is."""
    for part in [name] if name in claims else name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims
