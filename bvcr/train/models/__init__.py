"""Backbones, heads, and building and loading a model."""
