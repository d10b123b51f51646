"""Checks of measurements against ranges, their looks, and the verdict of a claim."""
