"""The flows that an engine knows: where they come from, their deployments and their versions."""
