"""Training a small model, the student, on the predictions of a larger one, the teacher."""
