"""A file's store value: `{key, name, type}` for an upload, and `{url, name, type}` for any other."""

import mimetypes
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypedDict
from urllib.parse import unquote, urlsplit

from trioflow.variables.secrets.vault import FILES_PATH, UPLOAD_KEY
from trioflow.variables.values import VariableError, kind_of, parsed

_LINK_PATH = re.compile(f"{FILES_PATH}({UPLOAD_KEY})$")
_TYPES = ("image", "audio", "video", "file")
# Common, but absent from the table of some Python version that trioflow supports.
_MORE_EXTENSIONS = {
    "image": (".webp",),
    "audio": (".flac", ".m4a", ".ogg", ".wma", ".amr"),
    "video": (".mkv", ".m4v", ".ogv", ".wmv", ".flv"),
}


class UploadedFile(TypedDict):
    key: str
    name: str
    type: str


@cache
def _types_by_extension() -> dict[str, str]:
    # A table of its own leaves out the host's mime.types, so every machine gives the same answer.
    built_in = mimetypes.MimeTypes().types_map[True]
    types = {extension: media_type.partition("/")[0] for extension, media_type in built_in.items()}
    types |= {extension: kind for kind, extensions in _MORE_EXTENSIONS.items() for extension in extensions}
    return {extension: kind for extension, kind in types.items() if kind in _TYPES}


def file_type(name: str) -> str:
    return _types_by_extension().get(name[name.rfind(".") :].lower(), "file")


def is_upload_key(value: Any) -> bool:
    return type(value) is str and re.fullmatch(UPLOAD_KEY, value) is not None


def key_in_link(url: str) -> str | None:
    """The upload that a link names, whatever its host, since the public URL may have changed."""
    match = _LINK_PATH.search(url.partition("?")[0])
    return match[1] if match else None


def file_list(value: Any) -> list[Any]:
    value = parsed(value, "[")
    if type(value) is not list:
        raise VariableError(f"expected a list of files, got {kind_of(value)}")
    return value


def key_of(entry: Any, files_url: str) -> Any:
    """The upload key that one entry of a file list gives, by itself or in a link to this engine."""
    if type(entry) is dict and entry.get("key"):
        return entry["key"]
    url = entry.get("url") if type(entry) is dict else entry
    return key_in_link(url) if type(url) is str and url.startswith(files_url) else None


def normalise_file(
    entry: Any, files_url: str, recall: Callable[[str], UploadedFile | None], *, new_uploads: bool
) -> dict[str, Any]:
    """`recall` looks up an upload that the family already has. Only a person's input brings new ones."""
    given = entry if type(entry) is dict else {"url": entry}
    url, key = given.get("url"), key_of(entry, files_url)
    if key is not None and not is_upload_key(key):
        raise VariableError("unknown upload key; use the `key` that the upload's reply gave")
    known_key = key or (key_in_link(url) if type(url) is str else None)
    known = recall(known_key) if known_key else None
    place: dict[str, Any]
    if known:
        place, name = {"key": known["key"]}, known["name"]
    elif key is None:
        place, name = {"url": url}, _name_in(url)
    elif new_uploads:
        place, name = {"key": key}, key
    else:
        raise VariableError("unknown upload key; this instance was never given that file")
    own_name = given.get("name") or name
    if type(own_name) is not str:
        raise VariableError(f"`name` must be text, got {kind_of(own_name)}")
    kind = given.get("type") or (known["type"] if known else file_type(own_name if "." in own_name else name))
    if kind not in _TYPES:
        raise VariableError(f"`type` must be one of {', '.join(_TYPES)}")
    return {**place, "name": own_name, "type": kind}


def _name_in(url: Any) -> str:
    if type(url) is not str:
        raise VariableError("expected a URL, or an object with `key` or `url`")
    if url[:5].lower() == "data:":
        raise VariableError("a data: URL is not accepted; upload the file and give its key")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise VariableError("the URL is malformed") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise VariableError("the URL must be absolute, starting with http:// or https://")
    return unquote(parts.path.rstrip("/").rpartition("/")[2]) or parts.hostname
