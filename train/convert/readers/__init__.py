"""One reader for each format that other programs write. None runs code from a file."""
