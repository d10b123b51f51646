"""Estimates with confidence intervals. Nothing here depends on pytest."""
