"""A training run: its loop, its optimizer, its hardware and its files."""
