"""Arrays in, numbers out. Nothing here reads, writes or prints."""
