"""The peers' side of each workload. It runs in `.venv-peers`, where trioflow is not installed."""
