"""Decoded images, their views, and frozen outputs cached for each backbone and size."""
