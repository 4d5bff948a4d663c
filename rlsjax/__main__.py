"""`python -m rlsjax`: the same as the `rlsjax` command."""

from rlsjax.study.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
