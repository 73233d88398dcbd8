"""Reading JSON that came from outside.

JavaScript writes half a surrogate pair when it cuts a string inside an emoji. msgspec then says that the
input was truncated, which sends people looking for a network fault.
"""

import json
from typing import Any

import msgspec

LONE_SURROGATE = "a lone surrogate, which is half of a character such as an emoji"


class LoneSurrogate(msgspec.DecodeError):
    """The JSON is otherwise well formed."""


def decode_json(content: bytes | str | msgspec.Raw, kind: Any = Any) -> Any:
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        raise explained(error, content) from None


def explained(error: Exception, content: bytes | str | msgspec.Raw) -> msgspec.DecodeError:
    """The error for content that did not decode. The standard parser lets a lone surrogate through."""
    try:
        text = content if isinstance(content, str) else bytes(content).decode()
        json.dumps(json.loads(text), ensure_ascii=False).encode()
    except UnicodeEncodeError as found:
        return LoneSurrogate(f"it holds \\u{ord(found.object[found.start]):x}, {LONE_SURROGATE}")
    except (ValueError, RecursionError):
        pass
    return error if isinstance(error, msgspec.DecodeError) else msgspec.DecodeError(str(error))
