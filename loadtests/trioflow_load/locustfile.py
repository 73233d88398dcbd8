"""The users that `trioflow load` runs. With a flow of your own, the command replaces each `flow_id`."""

from collections.abc import Mapping

from locust import constant

from trioflow_load.clients.script import Answer
from trioflow_load.profiles import PROFILES
from trioflow_load.users import AguiUser, ChatUser, FlowUser, ReconnectingUser, SharedInstanceUser, SlowUser


class Stream(FlowUser):
    flow_id = PROFILES["stream"].flow_id


class Approvals(FlowUser):
    flow_id = PROFILES["approvals"].flow_id


class Escalations(FlowUser):
    flow_id = PROFILES["escalations"].flow_id
    wait_time = constant(0)
    answers: Mapping[str, Answer] = {
        "no_route_matched": {"operation": "INTERVENE_EXCEPTION", "variables": {"currency": "EUR"}},
        "backward_exhausted": {"operation": "RESUME"},
    }


class Signals(FlowUser):
    flow_id = PROFILES["signals"].flow_id


class Readers(SharedInstanceUser):
    flow_id = PROFILES["readers"].flow_id


class Slow(SlowUser):
    flow_id = PROFILES["slow"].flow_id


class Reconnecting(ReconnectingUser):
    flow_id = PROFILES["reconnecting"].flow_id


class Agui(AguiUser):
    pass


class Chat(ChatUser):
    pass
