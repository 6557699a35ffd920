# Written by tsbatch. To change the run, edit its config and launch that again.
format: 1
tsbatch: 0.1.0
id: d5a776d4
config:
  models:
  - id: m
    name: m
    datasets:
    - d
  datasets:
  - name: d
    path: questions.jsonl
    task: math
imported: true
datasets:
  d:
    count: 3
    left_out: []
    digest: 82fb56d673f95fe8
    grader_version: '1'
    traces_per_slice: 500000
models:
  m:
    shard_traces: 1
    revisions: {}
    context_length: null
    recipes: {}
regrade: 0
voting: null
