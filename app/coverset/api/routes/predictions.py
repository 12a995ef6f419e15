"""Sets for one image or many, and their record."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from typing import IO

from anyio import from_thread, to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from coverset.api.dependencies import NewUpload, TheService
from coverset.api.forms import FileField, Form
from coverset.api.idempotency import keyed
from coverset.api.predictors import ImageRoute, PredictorAndCaller
from coverset.api.problems import responses
from coverset.exports.tables import batch_json
from coverset.schemas.options import Subject
from coverset.schemas.predictions import Batch, Prediction
from coverset.service.predictions import PredictionRequest
from coverset.store.uploads import ImageUpload

router = APIRouter(tags=["predictions"])

_IMAGE = FileField("PNG, JPEG, TIFF, BMP, WebP, JPEG 2000 or single-frame DICOM.")
_IMAGE_FORM = Form("PredictForm", Subject, {"image": _IMAGE}, ("image",), "max_image_bytes")
_BATCH_FORM = Form(
    "BatchForm",
    Subject,
    {"images": FileField("Image files.", repeated=True), "archive": FileField("Or a ZIP or tar of images.")},
    ("images", "archive"),
    "max_batch_bytes",
)
_CHECK_CLIENT_EVERY = 64


async def predict(request: Request, found: PredictorAndCaller) -> Response:
    """The set of diagnoses for one image. It is recorded before it is answered."""
    (predictor, caller), service = found, request.state.service
    with closing(ImageUpload(service.store.uploads)) as upload:
        asked = PredictionRequest(
            predictor, await _IMAGE_FORM.receive(request, service, upload), keyed(request, caller)
        )
        answer = await request.state.answer((asked, upload.file()))
    return Response((await request.state.record(answer)).model_dump_json(), media_type="application/json")


router.add_api_route(
    "/models/{model}/predictions",
    predict,
    methods=["POST"],
    response_model=Prediction,
    openapi_extra=_IMAGE_FORM.openapi(),
    responses=responses(408, 409, 413),
    route_class_override=ImageRoute,
)


@router.post(
    "/models/{model}/predictions/batch",
    response_model=Batch,
    openapi_extra=_BATCH_FORM.openapi(),
    responses=responses(408, 409, 413),
)
async def predict_batch(
    request: Request, service: TheService, found: PredictorAndCaller, upload: NewUpload
) -> Response:
    """A result for each image, in order. An image that fails harms no other."""
    predictor, caller = found
    asked = PredictionRequest(predictor, await _BATCH_FORM.receive(request, service, upload), keyed(request, caller))

    def answer() -> IO[bytes]:
        # The answer gathers on disk, so that memory stays flat and a late failure still gets its own status.
        body = tempfile.SpooledTemporaryFile(1 << 20, dir=str(service.store.uploads))  # noqa: SIM115
        try:
            for count, text in enumerate(batch_json(service.predictions.predict_upload(asked, upload)), 1):
                if count % _CHECK_CLIENT_EVERY == 0 and from_thread.run(request.is_disconnected):
                    raise ClientDisconnect
                body.write(text.encode())
        except BaseException:
            body.close()
            raise
        return body

    return StreamingResponse(_read_once(await to_thread.run_sync(answer)), media_type="application/json")


def _read_once(body: IO[bytes]) -> Iterator[bytes]:
    with body:
        body.seek(0)
        while chunk := body.read(1 << 20):
            yield chunk
