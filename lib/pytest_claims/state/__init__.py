"""What a call can reach, and what a draw can change: variables, generators, files, settings."""
