"""Computes the numbers of a run from a `Pool`, with numpy and scipy. It reads no file.

| module | job |
|---|---|
| `tables/` | builds a pool's rows of the result tables |
| `passk/` | estimates Pass@K, and compares the mix with one temperature |
| `voting/` | replays the rules of early exit, and scores what they save |
| `picks/` | scores ways to pick one answer without the gold answer |
| `diversity`, `token_budget` | measure how answers vary, and what a lower limit on tokens would give |
| `checkpoints` | follows a training, and finds where two curves cross |
| `suspects`, `repeats` | name the results that should not be taken at face value |
| `compare` | sets one model against another |
| `difficulty`, `entropy`, `failures`, `cases` | describe a pool's questions and traces |
| `selection`, `footing` | pick the arms, the questions and the budget that a figure stands on |
| `tally`, `intervals` | count traces, and give intervals |
| `plain` | offers the estimators and the voting on a caller's own arrays |
| `guarded` | keeps a caller from biased figures of a pool that stopped early |

docs/statistics.md gives the methods. Where a pool cannot give a figure, a function returns None or nothing,
and its docstring says when. Whoever shows a figure also shows `pool.partial`.
"""
