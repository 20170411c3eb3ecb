"""What a model is: its characters, its weights, its file, and the step that it computes."""
