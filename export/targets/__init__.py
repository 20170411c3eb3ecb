"""Forms that a particular device or program needs."""
