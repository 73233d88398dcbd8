"""Posting events to other services, at least once.

An event that a webhook wants is copied into the store's outbox by the commit that logs it, so no crash can
come between the two. Each webhook has a `sender`, which posts the events of this node's families to its
`receiver` and removes those that are taken. `service` fills the outbox, bounds it and shows it to operators.
"""
