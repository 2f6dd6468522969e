"""The words every other layer uses: cases, grades, statuses and errors."""
