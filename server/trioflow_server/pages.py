"""The console's static files."""

import mimetypes
import zlib
from functools import partial
from pathlib import Path

from quart import Quart, Response, request

_FOLDER = Path(__file__).with_name("console")
_POLICY = (
    "default-src 'self'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The system's own table is left out: on some machines it calls a script plain text.
_TYPES = mimetypes.MimeTypes()
_TYPES.add_type("font/woff2", ".woff2")


def add_console(app: Quart) -> None:
    """Each file gets a route of its own, so no request can name any other."""
    for path in _FOLDER.rglob("*"):
        if path.is_file():
            route = f"/{path.relative_to(_FOLDER).as_posix()}".removesuffix("index.html")
            app.add_url_rule(route, f"console{route}", partial(_send, path))


async def _send(path: Path) -> Response:
    content = path.read_bytes()
    version = f"{zlib.crc32(content):x}"
    if request.if_none_match.contains_weak(version):
        response = Response(b"", 304)
    else:
        response = Response(content, mimetype=_TYPES.guess_type(path)[0] or "text/plain")
    response.set_etag(version)
    response.headers.update({"Cache-Control": "no-cache", "Content-Security-Policy": _POLICY})
    return response
