"""Load tests over HTTP. Importing `users` or `recorder` imports Locust, which breaks trio in that process."""
