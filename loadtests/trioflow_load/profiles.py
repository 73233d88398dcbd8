"""The kinds of user, by their names on the command line."""

from pathlib import Path
from typing import Literal, NamedTuple

ProfileName = Literal["stream", "approvals", "escalations", "signals", "readers", "slow", "reconnecting"]
BUNDLED_FLOWS = Path(__file__).with_name("flows")
MODEL_FLOW = "load_stream"
ProtocolName = Literal["trioflow", "agui", "openai"]
PROTOCOL_USERS = {"agui": "Agui", "openai": "Chat"}
"""The classes in `locustfile.py` that take the place of the profiles."""


class Profile(NamedTuple):
    user_class: str
    """In `locustfile.py`."""
    flow_id: str


PROFILES: dict[ProfileName, Profile] = {
    "stream": Profile("Stream", MODEL_FLOW),
    "approvals": Profile("Approvals", "load_approvals"),
    "escalations": Profile("Escalations", "load_escalations"),
    "signals": Profile("Signals", "load_signals"),
    "readers": Profile("Readers", MODEL_FLOW),
    "slow": Profile("Slow", MODEL_FLOW),
    "reconnecting": Profile("Reconnecting", MODEL_FLOW),
}
