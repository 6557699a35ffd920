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

# Most samples go to questions whose answer is plain after a few. With `early_exit: settled`, a question
# stops at a temperature once it has `settled_after` correct traces there, and every Pass@K stays unbiased.
# While that is off, the results show what it would have saved. The two keys below suit a run this small:
# with hundreds of samples, delete them (docs/early-exit.md).
# early_exit: settled
wave_rounds: 4                               # the first wave; later ones double. Default: 16
settled_after: 2                             # default: 4

# The results also show what it would have saved to stop a question once these temperatures agree on an
# answer, which needs no gold answer. To really stop there, use `early_exit: vote`.
voting:
  temperatures: [0.3, 0.6]                   # default: those of 0.4 and above
  min_rounds: 6                              # samples before the first check; default: an eighth, at least 4
