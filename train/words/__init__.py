"""Making a keyboard's word list."""
