"""The browser console: static files that use the public API like any other client."""

import json
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from coverset.exports.formats import EXPORTS

_HERE = Path(__file__).parent
# Inline styles are for a calibration's report, whose frame inherits this policy. No script is inline.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def mount(app: FastAPI, can_sign_in: bool) -> None:
    """The files hold no data, so they need no key."""

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(_HERE / "index.html", headers={"Content-Security-Policy": _POLICY})

    @app.get("/console/exports.js", include_in_schema=False)
    async def exports() -> Response:
        offered = [{"name": each.name, "kind": each.kinds[0], "title": each.title} for each in EXPORTS if each.title]
        return Response(f"export const EXPORTS = {json.dumps(offered)};\n", media_type="text/javascript")

    @app.get("/console/settings.js", include_in_schema=False)
    async def settings() -> Response:
        return Response(f"export const CAN_SIGN_IN = {json.dumps(can_sign_in)};\n", media_type="text/javascript")

    app.mount("/console", StaticFiles(directory=_HERE / "static"), name="console")
