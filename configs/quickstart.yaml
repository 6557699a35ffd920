# A first sweep, small enough for a laptop's CPU:
#     tsbatch launch quickstart.yaml --run-dir runs/quickstart
# To make it yours, change the model and the questions, raise samples and max_tokens, and add --pilot
# to see what the run will cost. Only `models` and `datasets` are required; docs/config.md has every key.

models:
  - id: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub id or a folder
    name: smollm2-135m                       # what the results call it
    dtype: float32                           # runs well on any CPU; on a GPU, delete this line

datasets:
  # A built-in set needs only its name, as in `- aime25`. This one is a file of id, question and answer.
  # The model solves some of its questions nearly always, some rarely and some never.
  - name: quickstart
    path: quickstart-questions.jsonl         # relative to this file
    task: math
    # These three suit a tiny model. Without them, a model is asked to work step by step and to put its
    # answer in \boxed{}, which is what you want from a larger one.
    prompt: '{question} Answer in one short sentence.'
    extract: last-number
    stop: ["\n"]

temperatures: [0.0, 0.3, 0.6, 0.9]           # or {start: 0.0, stop: 1.2, step: 0.1}
samples: 16                                  # for each question at each temperature; temperature 0 gets one
max_tokens: 48                               # longer traces are cut off; competition math needs thousands

# The results show what it would have saved to stop sampling a question once these temperatures each
# settle on the same answer. To really stop there, add `early_exit: vote`; in a run this small, also
# `wave_rounds: 8` (docs/cost.md says why).
voting:
  temperatures: [0.3, 0.6]                   # default: those of 0.4 and above
  min_rounds: 6                              # samples before the first check; default: an eighth of them
