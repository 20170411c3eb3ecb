"""The model and the native kernel as a library that needs no Python, no engine and no libc."""
