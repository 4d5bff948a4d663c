"""Feature selectors. Each ranks all features and returns a `Selection`."""
