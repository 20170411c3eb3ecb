"""The forms of a .tflite file."""
