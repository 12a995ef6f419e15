"""Small JSON bodies. FastAPI's own are read before the key is checked, and their limit answers in plain text."""

from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError

from coverset.errors import TooLarge
from coverset.schemas.options import invalid_options

Body = TypeVar("Body", bound=BaseModel)


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


async def receive_json(request: Request, model: type[Body], most_bytes: int = 4096) -> Body:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most_bytes:
            raise TooLarge(f"The body is over {most_bytes:,} bytes. Send only the fields that /docs lists.")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise invalid_options(error.errors()) from None
