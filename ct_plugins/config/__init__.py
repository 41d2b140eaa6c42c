"""Validated, serialisable settings."""
