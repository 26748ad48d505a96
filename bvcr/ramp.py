"""A threshold with no jump."""


def ramp(value: float, start: float, end: float) -> float:
    """0 at `start`, 1 at `end`, and level beyond either."""
    return min(1.0, max(0.0, (value - start) / (end - start)))
