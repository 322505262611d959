"""`shadow`: latency and errors under load."""
