"""What turns a case into an output."""
