"""The model in PyTorch, and its fast forward and backward passes."""
