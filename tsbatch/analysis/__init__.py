"""The numbers of a run, from a `Pool`, in numpy alone. docs/statistics.md gives the methods.

| module | gives |
|---|---|
| `tables` | the rows of the result tables, and where questions stop under early exit |
| `curves`, `majority` | Pass@K and maj@K, for each question and for the data set |
| `difficulty` | Avg@N by question and temperature, preferred temperatures, easy to impossible |
| `scaling` | scaling K against scaling T, and the smallest subsets of temperatures |
| `entropy` | entropy against temperature, and histograms |
| `budget`, `allocation` | the mix against one temperature at equal cost, and a division of a budget |
| `chance` | the gain that chance gives, and the test of temperature preferences |
| `failures` | truncation and grading failures, and whether they could explain a difference |
| `voting_sweep`, `eviction` | what other rules of early exit would save and lose |
| `compare` | paired differences between models |
| `judging` | the traces to judge, and the pool as the judge leaves it, which any of the above takes |

Where a pool cannot give a figure, the function returns None or nothing, and its docstring says when.
Whoever shows a figure also shows `pool.partial`.
"""
