# Written by tsbatch. To change the run, edit its config and launch that again.
format: 2
tsbatch: 0.1.0
id: cf966ab4
config:
  max_tokens: 11
  temperatures:
  - cool
  samples:
    default: 8
  models:
  - id: m
    name: m
    engine: tests.scripted:ScriptedEngine
  datasets:
  - prompt: '{question}'
    name: d
    path: questions.jsonl
  schedules:
    cool:
      by_position:
        '0': 1.2
        '4': 0.6
  early_exit: vote
  wave_rounds: 1
  voting:
    rounds_floor: 1
imported: false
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
    shard_traces: 1636363
    revisions:
      model: scripted
    context_length: 32768
    recipes:
      d:
        id: m
        revision: null
        tokenizer: null
        adapter: null
        dtype: auto
        chat: true
        chat_template: null
        chat_template_kwargs: {}
        thinking: null
        system: null
        stop: []
        max_tokens: 11
        top_p: 1.0
        top_k: 0
        min_p: 0.0
        seed: 0
        prompt: '{question}'
        context_length: null
        engine: tests.scripted:ScriptedEngine
        engine_args: {}
        schedules:
          cool:
            by_position:
              '0': 1.2
              '4': 0.6
    earlier_limits: {}
    longest_prompts:
      d: 11
    has_weights: true
checksums:
  questions/d/grading.jsonl: 129-c46ded295535e3a3
  questions/d/questions.jsonl: 188-0cac03e27ccdcf30
  questions/d/prompts.m.jsonl: 432-cdf6209b40e2abc8
marks: {}
regrade: 0
retries: {}
voting: null
