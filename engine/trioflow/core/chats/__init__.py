"""Chats. Each turn is a family of its own, and all that passes from one to the next is a `records` record.

`transcript` gathers what a turn says, `turns` lets a waiting turn begin, and `history` picks what a model is
sent of the earlier ones.
"""
