"""Costs, navigators, point weights and units."""
