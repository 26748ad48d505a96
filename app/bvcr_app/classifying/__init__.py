"""Classify: give images, see the answers, filter them, download them."""
