"""Scripts that produce every figure in the docs. Run them as `python -m experiments.NAME`."""
