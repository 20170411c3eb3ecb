"""The keyboard, compiled once for Python's `Keyboard` and for exported libraries."""
