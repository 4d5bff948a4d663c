"""What differs by platform, or exists only for speed or for rounding. None of it is public."""
