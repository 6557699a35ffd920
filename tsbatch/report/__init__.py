"""Presents a run as a page, figures and tables. The arithmetic is in `analysis`.

| module | job |
|---|---|
| `write` | writes the whole report, one pool at a time; start reading here |
| `contents` | gathers all that the report shows, and writes nothing |
| `pair`, `analyses` | gather one pair's rows and marks, and run the analyses that no stage stores |
| `findings/` | write the sentences: the answer, its evidence, the advice and the warnings |
| `figures/` | describes each figure as a `Chart`, and draws its files with matplotlib |
| `tables/` | builds the tables, for the page, its files and the terminal |
| `page/` | lays out the views, packs their curves, files and traces, and renders the HTML |
| `overview` | saves the summary's text for the terminal |
| `compare/` | sets models against a reference, for the page and for `tsbatch compare` |
| `folder`, `saving`, `words` | write the files, and spell numbers and names |
"""
