"""Helpers of the public modules `metrics` and `datasets`."""
