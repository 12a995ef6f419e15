"""Decides whether a request without a key really comes from a program on this machine."""

from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from fastapi import Request

from coverset.errors import Forbidden, Unauthenticated

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_loopback(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def require_local(request: Request) -> None:
    headers = request.headers
    if not is_loopback(request.client and request.client.host) or any(name in headers for name in _PROXY_HEADERS):
        raise Unauthenticated("A request from another machine needs a key. Make one with `coverset keys create`.")
    # A web page can reach loopback too: under its own name by DNS rebinding, or with a cross-site form.
    host = headers.get("host", "")
    if not is_loopback(_hostname(host)) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Forbidden(
            "Without keys the service answers only to localhost, and to no other web page. Use http://127.0.0.1, "
            "or make a key with `coverset keys create`."
        )


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
