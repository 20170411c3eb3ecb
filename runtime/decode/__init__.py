"""Steps to text, scores and completions, in NumPy, for every engine."""
