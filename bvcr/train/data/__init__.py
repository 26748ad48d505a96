"""From folders, label files and lists to one training task."""
