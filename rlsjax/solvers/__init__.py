"""The four solvers. They take data and penalties literally."""
