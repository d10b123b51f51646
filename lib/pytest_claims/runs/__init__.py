"""Seeded runs: their identity, their cache and the workers that compute them."""
