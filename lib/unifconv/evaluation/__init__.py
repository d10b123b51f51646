"""Bounds, losses and comparisons of trained models."""
