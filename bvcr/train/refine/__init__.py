"""Training the deployed model from the labels, the teacher and the pool."""
