"""Answering over HTTP, for bvcr-serve and the app. Needs the `serve` extra, and no torch."""
