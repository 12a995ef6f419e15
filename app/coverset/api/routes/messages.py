"""Answers as a laboratory system reads them: a route for each format."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from coverset.api.dependencies import AnyCaller, TheService
from coverset.api.problems import responses
from coverset.api.routes.results import content_of
from coverset.exports.messages import MESSAGE_FORMATS, MessageFormat
from coverset.service.messages import Source
from coverset.service.record import Whose

router = APIRouter(tags=["messages"])

_IDS = (
    "The store has only hashes of ids, so give the `reference` and `patient` that it was sent with, to have them in it."
)


def _add_route(source: Source, format: MessageFormat) -> None:
    def get_message(service: TheService, caller: AnyCaller, id: str, whose: Annotated[Whose, Query()]) -> Response:
        return Response(service.messages.write(source, id, format, whose, caller), media_type=format.media_type)

    router.add_api_route(
        f"/{source}s/{{id}}/{format.name}",
        get_message,
        name=f"get_{source}_{format.short_name}",
        description=f"{'A prediction' if source == 'prediction' else 'A case'} as {format.description}. {_IDS}",
        response_class=Response,
        responses={200: {"content": content_of(format.media_type)}, **responses(409)},
    )


for _format in MESSAGE_FORMATS:
    _add_route("prediction", _format)
    _add_route("job", _format)
