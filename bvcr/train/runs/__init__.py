"""The run folder, its messages, and a report drawn from what is stored."""
