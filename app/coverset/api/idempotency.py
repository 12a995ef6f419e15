"""Reads `Idempotency-Key`, and what a retry must repeat."""

from dataclasses import replace

from fastapi import Request

from coverset.errors import InvalidInput
from coverset.service.access import Caller
from coverset.store.requests import KeyedRequest

HEADER = "Idempotency-Key"
_LONGEST = 255
PARAMETER = {
    "name": HEADER,
    "in": "header",
    "required": False,
    "description": "Any text that is new for each request, such as a UUID. A retry then adds nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": _LONGEST},
}


def keyed(request: Request, caller: Caller) -> Caller:
    """Call it after any form is read. A form counts by its parts, since a client picks a new boundary each time."""
    if (key := request.headers.get(HEADER)) is None:
        return caller
    if not 0 < len(key) <= _LONGEST:
        raise InvalidInput(f"An {HEADER} has from 1 to {_LONGEST} characters. Send a UUID, for instance.")
    content = request.url.path, sorted(request.query_params.multi_items()), getattr(request.state, "form_digest", "")
    hashed = request.state.service.store.keyed_hash
    return replace(
        caller, request=KeyedRequest(hashed("request", repr((caller.key_id, key))), hashed("content", repr(content)))
    )
