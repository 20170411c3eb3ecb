"""Float weights and activations to integers."""
