"""Listing, reading, following and deleting chats. A turn is started like any other instance."""

from trioflow.core.queries.views import Page
from trioflow.runtime.chats.views import ChatSummary, ChatView, DeletedChat
from trioflow_server.api.instances import EventId, Paging
from trioflow_server.http.endpoints import Call, Input, Subscription, endpoint


class ChatFilter(Paging):
    flow_id: str | None = None


class OneChat(Input):
    id: str


class ChatPage(Paging, kw_only=True):
    id: str


class ChatCursor(OneChat):
    after: EventId = 0


@endpoint("GET /v1/chats")
async def list_chats(call: Call, params: ChatFilter) -> Page[ChatSummary]:
    """The caller's chats, or for an admin everyone's. The one with the latest message is first."""
    return await call.engine.chats(
        flow_id=params.flow_id, cursor=params.cursor, limit=params.limit, caller=call.caller
    )


@endpoint("GET /v1/chats/<id>")
async def get_chat(call: Call, params: ChatPage) -> ChatView:
    """A chat with its latest turns and their messages. `next` is the cursor of the turns before."""
    return await call.engine.chat(params.id, call.caller).read(cursor=params.cursor, limit=params.limit)


@endpoint("GET /v1/chats/<id>/events")
async def follow_chat(call: Call, params: ChatCursor) -> Subscription:
    """Every turn's events past `Last-Event-ID`, or else past `after`, for as long as the chat lasts."""
    return Subscription(params.id, await call.engine.chat(params.id, call.caller).reader(params.after))


@endpoint("DELETE /v1/chats/<id>")
async def delete_chat(call: Call, params: OneChat) -> DeletedChat:
    """Terminate a chat's open turns, and delete every turn with its events and files."""
    return await call.engine.chat(params.id, call.caller).delete()
