"""What all code compiled by numba shares, in training and export too."""
