"""Finished jobs' files: a route for each export."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from coverset.api.dependencies import AnyCaller, TheService
from coverset.api.problems import responses
from coverset.api.routes.calibrations import REPORT_POLICY
from coverset.exports.formats import EXPORTS, Export

router = APIRouter()


@router.delete("/jobs/{id}/results", status_code=204, tags=["slides"], responses=responses(409))
def delete_results(service: TheService, caller: AnyCaller, id: str) -> None:
    """Delete a slide's or a case's files. The job and its summary stay. Another key's job needs an admin."""
    service.jobs.delete_results(id, caller)


def content_of(media_type: str) -> dict[str, Any]:
    if media_type.startswith("text/"):
        return {media_type: {"schema": {"type": "string"}}}
    if media_type.endswith("json"):
        return {media_type: {"schema": {"type": "object", "additionalProperties": True}}}
    # Some generators of clients know no image types, so a picture can be had as plain bytes too.
    return {
        each: {"schema": {"type": "string", "format": "binary"}} for each in (media_type, "application/octet-stream")
    }


def _add_route(export: Export) -> None:
    content, headers = content_of(export.media_type), REPORT_POLICY if export.media_type == "text/html" else None

    def get_result(request: Request, service: TheService, caller: AnyCaller, id: str) -> Response:
        asked = request.headers.get("accept", "")
        media_type = asked if asked in content else export.media_type
        return StreamingResponse(service.jobs.export(id, export, caller), media_type=media_type, headers=headers)

    router.add_api_route(
        f"/jobs/{{id}}/{export.name}",
        get_result,
        name=f"get_{export.name.replace('.', '_')}",
        description=export.description,
        response_class=StreamingResponse,
        tags=[f"{export.kinds[0]}s"],
        responses={200: {"content": content}, **responses(409)},
    )


for _export in EXPORTS:
    _add_route(_export)
