"""Training policy: the loss terms of each mode, the schedule, and checks on the data."""
