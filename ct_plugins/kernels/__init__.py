"""The computations over all pairs. Each kernel is `kernel(ops, problem)` and returns a record.

| kernel | returns |
| --- | --- |
| `tiling.compute_expected_costs` | each point's expected cost, for any cost and navigator |
| `closed_form.compute_closed_form` | the default objective on aligned sets, with its gradient |
| `dense_plans.compute_dense_plans` | both plans as matrices |
"""
