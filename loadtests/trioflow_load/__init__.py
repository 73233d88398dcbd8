"""Load tests over HTTP, on Locust.

`cli` is the command. It starts the `servers` if asked, and runs Locust in another process with the
`locustfile`, whose `users` act through the `clients`. What `measuring` gathers becomes the `reports`.

Importing `users` or `clients.recorder` imports Locust, which breaks trio in that process.
"""
