"""Other evaluation tools' result files, as rows of a results table."""
