"""Whole slides, and their results."""

from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from coverset.api.dependencies import AnyCaller, NewUpload, TheOrder, TheService
from coverset.api.forms import FileField, Form
from coverset.api.problems import responses
from coverset.service.answers import Job
from coverset.service.options import SlideOptions
from coverset.service.slides.jobs import ResultName

router = APIRouter(tags=["slides"])

_SLIDE = FileField("SVS, NDPI, SCN, tiled TIFF, DICOM or a large flat image. Several files go in one ZIP or tar.")
_FORM = Form("SlideForm", SlideOptions, {"slide": _SLIDE}, ("slide",), "max_slide_bytes")

_BYTES = "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_CONTENT: dict[str, dict[str, Any]] = {
    "csv": {"text/csv": {"schema": {"type": "string"}}},
    "geojson": {"application/geo+json": {"schema": {"type": "object", "additionalProperties": True}}},
    # Some generators of clients know no image types, so a picture can be had as plain bytes too.
    "png": {"image/png": _BINARY, _BYTES: _BINARY},
}
_DESCRIPTIONS: dict[ResultName, str] = {
    "tiles.csv": "A row for each tile: its place in level-0 pixels, probabilities, p-values, set and decision.",
    "tiles.geojson": "The tiles, to import into QuPath.",
    "heatmap.png": "The tiles' answers over the tissue, with a legend.",
    "mask.png": "White where tissue was found. It has the thumbnail's size.",
    "thumbnail.png": "The scanned area.",
    "overlay.png": "The heat map's colours alone, to lay over the thumbnail. The job's result has their legend.",
}


@router.post(
    "/models/{model}/slides", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 409, 413)
)
async def analyse_slide(
    request: Request, response: Response, service: TheService, order: TheOrder, upload: NewUpload
) -> Job:
    """A set for each tile of tissue. The job's result is a summary, and the slide is deleted when the job ends."""
    await run_in_threadpool(service.slides.check, order)
    options = await _FORM.receive(request, service, upload)
    job = await run_in_threadpool(service.slides.submit, order, upload, options)
    response.headers["Location"] = request.url_for("get_job", id=job.id).path
    return job


@router.delete("/jobs/{id}/results", status_code=204, responses=responses(409))
def delete_results(service: TheService, caller: AnyCaller, id: str) -> None:
    """Delete a slide's tiles and pictures. The job and its summary stay. Another key's job needs an admin."""
    service.slides.delete_results(id, caller)


def _add_result_route(name: ResultName) -> None:
    content = _CONTENT[name.rpartition(".")[2]]

    def get_result(request: Request, service: TheService, caller: AnyCaller, id: str) -> Response:
        asked = request.headers.get("accept", "")
        media_type = asked if asked in content else next(iter(content))
        return StreamingResponse(service.slides.result(id, name, caller), media_type=media_type)

    router.add_api_route(
        f"/jobs/{{id}}/{name}",
        get_result,
        name=f"get_{name.replace('.', '_')}",
        description=_DESCRIPTIONS[name],
        response_class=StreamingResponse,
        responses={200: {"content": content}, **responses(409)},
    )


for _name in get_args(ResultName):
    _add_result_route(_name)
