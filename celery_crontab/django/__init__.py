"""The Django app. Nothing else in the package imports Django."""
