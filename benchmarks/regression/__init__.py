"""Probabilistic regression: CT on draws against other losses and against boosted trees."""
