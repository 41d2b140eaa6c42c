"""The published estimator and the debiased objective, on validated batches."""
