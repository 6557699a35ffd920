# Written by tsbatch. To change the run, edit its config and launch that again.
format: 3
tsbatch: 0.1.0
id: 7011505f
config:
  models:
  - id: m
    name: m
    datasets:
    - d
  datasets:
  - name: d
    path: questions.jsonl
imported: true
datasets:
  d:
    count: 3
    left_out: []
    digest: 82fb56d673f95fe8
    grader_version: '4'
    traces_per_slice: 500000
    hub: null
models:
  m:
    shard_traces: 1
    revisions: {}
    context_length: null
    fixed_settings: {}
    earlier_limits: {}
    earlier_exits: {}
    longest_prompts: {}
    prefill_tokens: {}
    has_weights: true
checksums:
  questions/d/grading.jsonl: 129-e0b60820c66bdc3d
  questions/d/questions.jsonl: 188-afe622a156411bbb
  questions/d/rows.arrow: 648-4ed619f55527c44d
drawings:
  m:
    d:
      '0.6':
        partial: false
        early_exit: settled
        planned_samples: 12
        wave_rounds: 2
        settled_after: 2
        left_out: null
        settings: '{"engine": "tests.scripted:ScriptedEngine", "id": "m", "max_tokens": 11, "prompt": "{question}",
          "revision": {"model": "scripted"}}'
      '1.2':
        partial: false
        early_exit: settled
        planned_samples: 12
        wave_rounds: 2
        settled_after: 2
        left_out: null
        settings: '{"engine": "tests.scripted:ScriptedEngine", "id": "m", "max_tokens": 11, "prompt": "{question}",
          "revision": {"model": "scripted"}}'
scorers: {}
regrade: 0
retries: {}
voting: null
rounds_floor: null
