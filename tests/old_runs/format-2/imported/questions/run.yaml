# Written by tsbatch. To change the run, edit its config and launch that again.
format: 2
tsbatch: 0.1.0
id: ba32ff5f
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
    grader_version: '3'
    traces_per_slice: 500000
    hub: null
models:
  m:
    shard_traces: 1
    revisions: {}
    context_length: null
    recipes: {}
    earlier_limits: {}
    longest_prompts: {}
    has_weights: true
checksums:
  questions/d/grading.jsonl: 129-c46ded295535e3a3
  questions/d/questions.jsonl: 188-0cac03e27ccdcf30
marks: {}
regrade: 0
retries: {}
voting: null
