"""The content of HTTP requests and replies: JSON, forms, text and files."""

import hashlib
import mimetypes
import re
from collections.abc import Mapping
from email.message import Message
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import urlencode

import msgspec
import webencodings

from trioflow.definition.expressions.values import as_text
from trioflow.definition.spelling import quoted
from trioflow.json_input import decode_json

MAX_FILE_NAME_CHARS = 255

_MULTIPART = "multipart/form-data"
_JSON_TYPE = re.compile(r".*[/+]json")
_TEXT_TYPE = re.compile(
    r"text/.*|.*\+(json|xml|yaml|jwt)|application/(x-)?"
    r"(json|ndjson|jsonl|jsonlines|json-seq|json-rpc|amz-json-.*|xml|yaml|toml|csv|sql|graphql|jwt|sh"
    r"|text|javascript|ecmascript|www-form-urlencoded|pem-file|pem-certificate-chain)"
)


class HttpFile(msgspec.Struct, frozen=True):
    name: str
    content: bytes

    @property
    def media_type(self) -> str:
        extension = PureWindowsPath(self.name).suffix
        return mimetypes.guess_type(f"file{extension}")[0] or "application/octet-stream"


class ContentError(Exception):
    """Content cannot be written or read as it is declared. The message never quotes it."""


def parsed_headers(headers: Mapping[str, str]) -> Message:
    """The standard library reads a media type and its parameters. Without one, the type is `text/plain`."""
    message = Message()
    for name in ("content-type", "content-disposition"):
        if name in headers:
            message[name] = headers[name]
    return message


def pairs_of(fields: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Of a query or a form. A list repeats its name, and null is left out."""
    return [
        (name, as_text(element))
        for name, value in fields.items()
        for element in (value if isinstance(value, list) else [value])
        if element is not None
    ]


def possible_files(given: Mapping[str, Any]) -> list[str]:
    """The text in a request's `form` and `body` that is sent as a file if it is a link to an upload."""
    body = given.get("body")
    values = [*given.get("form", {}).values(), body if isinstance(body, list) else [body]]
    return [each for value in values if isinstance(value, list) for each in value if isinstance(each, str)]


def encode_form(
    form: Mapping[str, Any], files: Mapping[str, HttpFile], headers: dict[str, str], idempotency_key: str
) -> bytes:
    """It also sets the content type. A file variable is a list, so a link by itself stays text."""
    pairs = pairs_of(form)
    if not files and parsed_headers(headers).get_content_type() != _MULTIPART:
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
        return urlencode(pairs).encode()
    if "content-type" in headers and parsed_headers(headers).get_content_type() != _MULTIPART:
        raise ContentError(f"A form with a file is sent as {_MULTIPART}, so leave out its Content-Type")
    import httpx2

    parts: list[tuple[str, Any]] = []
    for name, text in pairs:
        file = files.get(text) if isinstance(form[name], list) else None
        parts.append((name, (file.name, file.content, file.media_type) if file else (None, text.encode())))
    # A service may compare a repeated request with the first, so a retry has the same boundary.
    boundary = hashlib.sha256(idempotency_key.encode()).hexdigest()[:32]
    headers["content-type"] = f"{_MULTIPART}; boundary={boundary}"
    return httpx2.Request("POST", "/", files=parts, headers={"content-type": headers["content-type"]}).read()


def encode_body(body: Any, files: Mapping[str, HttpFile], headers: dict[str, str]) -> bytes:
    """It also sets the content type, unless the flow gives one."""
    only = body[0] if isinstance(body, list) and len(body) == 1 else body
    if isinstance(only, str) and only in files:
        headers.setdefault("content-type", files[only].media_type)
        return files[only].content
    if isinstance(body, list | dict):
        raise ContentError(
            "`body` must be text or one uploaded file. Send other values with `json` or `form`"
        )
    headers.setdefault("content-type", "text/plain; charset=utf-8")
    label = parsed_headers(headers).get_content_charset() or "utf-8"
    try:
        encoded: bytes = webencodings.encode(as_text(body), label)
    except (LookupError, UnicodeError):
        raise ContentError(f"`body` cannot be written in the charset {label!r}") from None
    return encoded


def is_text(headers: Message) -> bool:
    """Servers add a charset to pictures too, so only the media type counts."""
    return _TEXT_TYPE.fullmatch(headers.get_content_type()) is not None


def decode_text(content: bytes, headers: Message, *, is_error: bool) -> Any:
    """Parsed if the reply says that it is JSON. That is always UTF-8, whatever its label (RFC 8259)."""
    is_json = _JSON_TYPE.fullmatch(headers.get_content_type())
    label = "utf-8" if is_json else headers.get_content_charset() or "utf-8"
    if (encoding := webencodings.lookup(label)) is None:
        raise ContentError(f"text in the unknown charset {quoted(label)}")
    try:
        # The standard reads GBK with the decoder of GB18030, and the library with Python's narrower one.
        text, _ = webencodings.decode(content, "gb18030" if encoding.name == "gbk" else encoding, "strict")
    except UnicodeDecodeError as error:
        raise ContentError(f"text that is not valid {label}, at byte {error.start:,}") from None
    # A proxy's error page often keeps the JSON label, and an error's body is only quoted.
    if not is_json or is_error:
        return text
    try:
        return decode_json(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ContentError(f"JSON that is malformed: {error}") from None


def file_name(headers: Message, url_path: str) -> str:
    """A file's kind is told by its extension, so the name gets the one that its media type has."""
    name = PureWindowsPath(headers.get_filename() or url_path).name[-MAX_FILE_NAME_CHARS:]
    name = "".join(filter(str.isprintable, name)) or "reply"
    media_type = headers.get_content_type()
    if media_type in ("application/octet-stream", HttpFile(name, b"").media_type):
        return name
    return name + (mimetypes.guess_extension(media_type) or "")
