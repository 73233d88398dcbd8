"""Chats as callers use them: the `handle` on one, its `views`, and the `reader` of its one stream.

The order of a chat's turns is kept by `services.chat_turns`.
"""
