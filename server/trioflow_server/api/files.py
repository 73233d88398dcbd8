"""Uploads, streamed to the store, and downloads that cannot run script on the console's origin."""

import mimetypes
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from urllib.parse import quote

from quart import Response, request
from werkzeug.exceptions import RequestedRangeNotSatisfiable, RequestEntityTooLarge
from werkzeug.sansio import multipart

from trioflow.variables import UploadedFile
from trioflow_server.http.endpoints import Call, Input, endpoint
from trioflow_server.http.problems import Malformed

BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_FORM = {"type": "object", "required": ["file"], "properties": {"file": BYTES["*/*"]["schema"]}}
_ENVELOPE_BYTES = 1024 * 1024
"""For all of a form that is not the file."""
_MAX_PARTS = 100
_EXPECTED = "An upload is multipart/form-data with one file, in the field `file`."


class SignedKey(Input):
    key: str
    signature: str = ""


@endpoint("POST /v1/files", status=201, http_only=True, takes={"multipart/form-data": {"schema": _FORM}})
async def upload(call: Call) -> UploadedFile:
    """Upload a file. The reply is a value for a file variable or field."""
    files, boundary = call.engine.files, request.mimetype_params.get("boundary")
    if request.mimetype != "multipart/form-data" or not boundary:
        raise Malformed(_EXPECTED)
    files.check_size((request.content_length or 0) - _ENVELOPE_BYTES)
    async with aclosing(_parts(request.scope["state"]["body"], boundary)) as parts:
        name = await _skip_to_file(parts)
        if name is None:
            raise Malformed(_EXPECTED)
        async with aclosing(_content(parts)) as content:
            return await files.upload(name, content, call.caller, idempotency_key=call.idempotency_key)


async def _parts(body: AsyncIterator[bytes], boundary: str) -> AsyncGenerator[multipart.Event]:
    decoder = multipart.MultipartDecoder(boundary.encode(), _ENVELOPE_BYTES, max_parts=_MAX_PARTS)
    try:
        while not isinstance(event := decoder.next_event(), multipart.Epilogue):
            if not isinstance(event, multipart.NeedData):
                yield event
            elif (chunk := await anext(body, None)) != b"":
                decoder.receive_data(chunk)
    except (ValueError, RequestEntityTooLarge):
        raise Malformed(f"The form is cut short or cannot be read. {_EXPECTED}") from None


async def _skip_to_file(parts: AsyncIterator[multipart.Event]) -> str | None:
    skipped_bytes = 0
    async for event in parts:
        if isinstance(event, multipart.File):
            if event.name != "file":
                raise Malformed(f"The file is in the field {event.name!r:.100}. {_EXPECTED}")
            return event.filename
        skipped_bytes += len(event.data) if isinstance(event, multipart.Data) else 0
        if skipped_bytes > _ENVELOPE_BYTES:
            raise Malformed(f"The form's other fields are over {_ENVELOPE_BYTES:,} bytes. {_EXPECTED}")
    return None


async def _content(parts: AsyncIterator[multipart.Event]) -> AsyncGenerator[bytes]:
    while isinstance(event := await anext(parts), multipart.Data):
        yield event.data
        if not event.more_data:
            break
    if await _skip_to_file(parts) is not None:
        raise Malformed(f"The form has a second file. {_EXPECTED}")


@endpoint("GET /v1/files/<key>", public=True, replies=BYTES)
async def download(call: Call, params: SignedKey) -> Response:
    """An upload's bytes, or a `Range` of them. The link's signature stands in for a token."""
    call.engine.vault.check_signature(params.key, params.signature)
    file = await call.engine.files.find(params.key)
    wanted, span = request.range, None
    if wanted is not None and wanted.units == "bytes" and len(wanted.ranges) == 1 and file.size_bytes:
        first, stop = wanted.ranges[0]
        if first >= file.size_bytes:
            raise RequestedRangeNotSatisfiable(file.size_bytes)
        span = range(file.size_bytes)[first:stop]
    start, stop = (0, file.size_bytes) if span is None else (span.start, span.stop)
    # A file whose bytes are lost must be refused now, while a status can still say so.
    async for _ in call.engine.files.chunks(file, max(stop - 1, 0), stop):
        pass
    response = Response(call.engine.files.chunks(file, start, stop), 200 if span is None else 206)
    response.content_length, response.headers["Accept-Ranges"] = stop - start, "bytes"
    if span is not None:
        response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{file.size_bytes}"
    return as_download(response, file.name)


def as_download(response: Response, name: str) -> Response:
    """Only pictures, sound and video keep their type, so that a page can show them. SVG can hold script."""
    kind = mimetypes.guess_type(f"file.{name.rpartition('.')[2]}")[0] or ""
    is_media = kind.startswith(("image/", "audio/", "video/")) and "xml" not in kind
    response.content_type = kind if is_media else "application/octet-stream"
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    response.headers["Content-Security-Policy"] = "sandbox; default-src 'none'"
    return response
