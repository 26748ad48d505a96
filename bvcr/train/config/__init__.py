"""Settings grouped by concern, the recipes that fill them in, and the list of methods."""
