"""Choosing settings from the training data alone."""
