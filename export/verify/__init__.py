"""The checks behind parity: one step, then a long sequence."""
