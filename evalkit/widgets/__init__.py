"""The launcher and the labelling widget."""
