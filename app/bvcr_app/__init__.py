"""The web app: a thin layer over classifying, suggesting, training and export."""
