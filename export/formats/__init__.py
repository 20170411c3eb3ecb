"""The step graph, and a builder of it for each file format."""
