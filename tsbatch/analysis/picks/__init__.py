"""Scores ways to pick one answer from K traces, without the gold answer.

| module | job |
|---|---|
| `methods` | scores every method at each K, and sets it against the majority |
| `candidates` | holds the traces to pick from, and deals them in random orders |
| `votes`, `adaptive`, `best` | play the methods |
| `exact` | counts what the majority wins, where that is cheap |
| `separation` | measures how well a scorer tells correct traces from wrong ones |
"""
