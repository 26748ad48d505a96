"""Class folders, label files and class names, as people make them."""
