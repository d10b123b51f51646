"""Loads the plugin in a checkout that is not installed. claims/conftest.py loads the fixtures."""

pytest_plugins = ["pytest_claims.plugin", "pytester"]
