"""The page, the figures and the tables of a run. The arithmetic is in `analysis`; this only presents it.

| module | job |
|---|---|
| `write` | the whole report, one pool at a time |
| `entry`, `section`, `findings` | one (model, dataset): its marks, its part of the page, its answer |
| `chart`, `charts`, `draw` | what a figure is, which figures there are, and how one is drawn |
| `table`, `run_tables`, `pair_tables` | likewise for tables |
| `cases`, `typeset`, `mathml` | the case study within a budget of bytes, and its mathematics |
| `comparison`, `rivals` | models against a reference, for the page and for `tsbatch compare` |
| `question` | one question, for `tsbatch show` |
| `folder`, `page` | the files, and the HTML from `assets/` |
"""
