"""A builder for each file format, behind the protocol of `export.graph`."""
