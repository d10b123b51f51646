"""The learning problems that the documentation does not import by name."""
