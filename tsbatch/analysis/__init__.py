"""The numbers of a run, from a `Pool`, in numpy alone. docs/statistics.md gives the methods.

Each module's first line says what it gives. `tables` makes a pool's rows of the result tables, and `plain`
takes a caller's own arrays.

Where a pool cannot give a figure, the function returns None or nothing, and its docstring says when.
Whoever shows a figure also shows `pool.partial`.
"""
