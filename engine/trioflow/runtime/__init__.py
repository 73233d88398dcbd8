"""Running the pure core: actors that decide, commit and then do the work that the state asks for.

`opening` puts an engine together, and `engine` and `instance` are what a program calls. Their requests pass
through the `host` to an `actor`, and their `queries` change nothing. Actors share the `services` and
the catalogue in `flows`, and reach the outside only through the `seams`. `cluster` spreads the families over
many nodes.

`chats` serves chats, `operating` has search and batches, and `schedules` starts flows at their times.
"""
