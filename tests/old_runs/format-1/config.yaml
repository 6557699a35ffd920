models:
- id: m
  engine: tests.scripted:ScriptedEngine
datasets:
- name: d
  path: questions.jsonl
  prompt: '{question}'
temperatures:
- 0.0
- 0.6
- 1.2
samples: 6
max_tokens: 11
part_seconds: 1.0e-09
shard_samples: 4
store_tokens: true
voting:
  min_rounds: 2
