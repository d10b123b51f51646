"""Set-ups: modified copies of them, and which of their fields were read."""
