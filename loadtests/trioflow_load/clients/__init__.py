"""What a Locust user does: start a run on time, follow and check its stream, answer it, and time it."""
