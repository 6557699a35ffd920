# Written by tsbatch. To change the run, edit its config and launch that again.
format: 3
tsbatch: 0.1.0
id: ae36e35c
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
  arms:
    cool:
      by_position:
        '0': 1.2
        '4': 0.6
  early_exit: vote
  wave_rounds: 1
imported: false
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
    shard_traces: 10909090
    revisions:
      model: scripted
    context_length: 32768
    fixed_settings:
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
        presence_penalty: null
        repetition_penalty: null
        thinking_budget: null
        budget_ending: null
        prefill: null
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
    earlier_exits: {}
    longest_prompts:
      d: 11
    prefill_tokens: {}
    has_weights: true
checksums:
  questions/d/grading.jsonl: 129-e0b60820c66bdc3d
  questions/d/questions.jsonl: 188-afe622a156411bbb
  questions/d/rows.arrow: 648-4ed619f55527c44d
  questions/d/prompts.m.jsonl: 432-f6d9bd1d3ad38d86
drawings: {}
scorers: {}
regrade: 0
retries: {}
voting: null
rounds_floor: null
