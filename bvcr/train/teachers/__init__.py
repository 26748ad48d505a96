"""From frozen features and labels to class probabilities for the pool."""
