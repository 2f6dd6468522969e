"""What turns an output into a grade."""
