"""The contract with a critic, and its inference for networks that do not follow it."""
