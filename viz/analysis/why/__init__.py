"""Questions about one place in a trace: where each alternative leads, what else could stand there, and why this."""
