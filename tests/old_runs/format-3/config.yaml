models:
- id: m
  engine: tests.scripted:ScriptedEngine
datasets:
- name: d
  path: questions.jsonl
  prompt: '{question}'
temperatures:
- cool
samples: 8
max_tokens: 11
early_exit: vote
wave_rounds: 1
arms:
  cool:
    by_position:
      0: 1.2
      4: 0.6
