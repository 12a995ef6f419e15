"""Streams a multipart body to its place, within limits.

FastAPI's own forms are read whole before the key is checked, and hold up to a megabyte of each file in memory.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, get_origin

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic import BaseModel, ValidationError

from coverset.api.idempotency import HEADER
from coverset.errors import InvalidInput, Stalled, TooLarge
from coverset.schemas.options import invalid_options
from coverset.service.wiring import Service

Fields = TypeVar("Fields", bound=BaseModel)

_TEXT_BYTES = 1 << 18
# Up to here a body stays in memory, and is quicker to take on the event loop than through a thread.
_SMALL_BYTES = 1 << 20
_DISK_CHECK_BYTES = 1 << 25


class Sink(Protocol):
    def begin(self, field: str, name: str) -> None: ...
    def write(self, chunk: bytes) -> None: ...


class _Digesting:
    """Passes files on, and hashes them."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._fields = sink, dict[str, Any]()

    def begin(self, field: str, name: str) -> None:
        self._digest = self._fields.setdefault(field, hashlib.sha256())
        # Hashing what came before keeps one file's bytes from passing for the start of the next.
        self._digest.update(self._digest.digest() + repr(name).encode())
        self._sink.begin(field, name)

    def write(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self._sink.write(chunk)

    def parts(self) -> list[tuple[str, str]]:
        return sorted((field, digest.hexdigest()) for field, digest in self._fields.items())


@dataclass(frozen=True)
class FileField:
    description: str
    repeated: bool = False


@dataclass(frozen=True)
class Form(Generic[Fields]):
    """A route's form, which needs exactly one of the file fields in `one_of`. `limit` names its size's setting."""

    name: str
    fields: type[Fields]
    files: Mapping[str, FileField]
    one_of: tuple[str, ...]
    limit: str

    def openapi(self) -> dict[str, Any]:
        schema = self.fields.model_json_schema()
        binary = {"type": "string", "format": "binary"}
        files = {
            name: {"description": file.description, **({"type": "array", "items": binary} if file.repeated else binary)}
            for name, file in self.files.items()
        }
        # A form has no null: a field is sent or left out.
        texts = {name: _without_null(field) for name, field in schema["properties"].items()}
        required = [*(self.one_of if len(self.one_of) == 1 else ()), *schema.get("required", ())]
        body = {"title": self.name, "type": "object", "properties": files | texts, "required": required}
        return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": body}}}}

    async def receive(self, request: Request, service: Service, sink: Sink) -> Fields:
        media_type, parameters = parse_options_header(request.headers.get("content-type", ""))
        if media_type != "multipart/form-data":
            raise self.missing_file()
        digesting = _Digesting(sink) if HEADER in request.headers else None
        reader = _Reader(self, service, digesting or sink, int(request.headers.get("content-length", 0)))
        pause = service.settings.upload_pause_seconds
        try:
            with PushMultipartParser(parameters.get("boundary", "")) as parser:
                chunks = request.stream()
                while chunk := await _within(pause, anext(chunks)):
                    if reader.count(chunk) <= _SMALL_BYTES:
                        reader.feed(parser, chunk)
                    else:
                        await run_in_threadpool(reader.feed, parser, chunk)
        except TimeoutError:
            raise Stalled(
                f"The upload paused for {pause:g} s (COVERSET_UPLOAD_PAUSE_SECONDS). Send it again."
            ) from None
        except (MultipartError, UnicodeDecodeError):
            raise InvalidInput("The body is not whole multipart/form-data in UTF-8. Send it again.") from None
        fields = reader.finish()
        if digesting:
            request.state.form_digest = digesting.parts(), fields.model_dump_json()
        return fields

    def missing_file(self) -> InvalidInput:
        names = " or ".join(f"'{name}'" for name in self.one_of)
        both = {1: "", 2: " (not both)"}.get(len(self.one_of), " (only one of them)")
        return InvalidInput(f"Send multipart/form-data with {names}{both}, as in curl -F {self.one_of[0]}=@FILE.")


async def _within(seconds: float, chunk: Awaitable[bytes]) -> bytes:
    """asyncio.wait_for would make a task of each chunk."""
    async with asyncio.timeout(seconds):
        return await chunk


def _without_null(field: dict[str, Any]) -> dict[str, Any]:
    plain = {key: value for key, value in field.items() if key not in ("anyOf", "title") and value is not None}
    return plain | next(iter(field.get("anyOf", [])), {})


class _Reader(Generic[Fields]):
    """The state of one body as it arrives."""

    def __init__(self, form: Form[Fields], service: Service, sink: Sink, declared_bytes: int) -> None:
        self._form = form
        self._service = service
        self._sink = sink
        self._received = self._text_bytes = 0
        self._file_counts: Counter[str] = Counter()
        self._texts: dict[str, list[bytearray]] = {}
        self._segment: MultipartSegment | None = None
        self._write = sink.write
        self._require_size(declared_bytes)
        service.admission.require_disk(declared_bytes)

    def count(self, chunk: bytes) -> int:
        before, self._received = self._received, self._received + len(chunk)
        self._require_size(self._received)
        if before // _DISK_CHECK_BYTES != self._received // _DISK_CHECK_BYTES:
            self._service.admission.require_disk(_DISK_CHECK_BYTES)
        return self._received

    def _require_size(self, size: int) -> None:
        limit = getattr(self._service.settings, self._form.limit)
        if size > limit:
            raise TooLarge(f"The upload is over {limit:,} bytes (COVERSET_{self._form.limit.upper()}). Send less.")

    def feed(self, parser: PushMultipartParser, chunk: bytes) -> None:
        for event in parser.parse(chunk):
            if isinstance(event, MultipartSegment):
                self._segment = event
                continue
            # A browser sends a file input that was left empty as a part with no name and no bytes.
            if self._segment is not None and (event or self._segment.filename):
                self._begin(self._segment.name or "", self._segment.filename or "")
            self._segment = None
            if event:
                self._write(event)

    def _begin(self, field: str, filename: str) -> None:
        if field in self._form.files:
            self._file_counts[field] += 1
            if self._file_counts[field] > 1 and not self._form.files[field].repeated:
                raise InvalidInput(f"'{field}' is given twice, and takes one file. Send one.")
            if self._file_counts[field] > (most := self._service.settings.max_files):
                raise TooLarge(f"The upload has over {most:,} files (COVERSET_MAX_FILES). Send fewer.")
            self._sink.begin(field, filename)
            self._write = self._sink.write
        elif field in self._form.fields.model_fields:
            self._texts.setdefault(field, []).append(text := bytearray())
            self._write = lambda chunk: self._add_text(text, chunk)
        else:
            known = ", ".join([*self._form.files, *self._form.fields.model_fields])
            raise InvalidInput(f"The form has a field that this route doesn't take. It takes: {known}.")

    def _add_text(self, text: bytearray, chunk: bytes) -> None:
        self._text_bytes += len(chunk)
        if self._text_bytes > _TEXT_BYTES:
            raise TooLarge(f"The form's text fields are over {_TEXT_BYTES:,} bytes. Check that no file is among them.")
        text += chunk

    def finish(self) -> Fields:
        if sum(name in self._file_counts for name in self._form.one_of) != 1:
            raise self._form.missing_file()
        values: dict[str, object] = {}
        for name, texts in self._texts.items():
            repeated = get_origin(self._form.fields.model_fields[name].annotation) is list
            if len(texts) > 1 and not repeated:
                raise InvalidInput(f"'{name}' is given twice, and takes one value. Send one.")
            decoded = [text.decode(errors="replace") for text in texts]
            values[name] = decoded if repeated else decoded[0]
        try:
            return self._form.fields.model_validate(values)
        except ValidationError as error:
            raise invalid_options(error.errors()) from None
