"""The web app: a thin layer over bvcr.Classifier."""
