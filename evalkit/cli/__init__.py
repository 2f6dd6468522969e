"""The evalkit command."""
