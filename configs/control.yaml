# The control for the sweep: the same budget at one temperature (the paper's Figure 1b).
models:
  - {id: Qwen/Qwen3-4B, name: qwen3-4b, thinking: false}
datasets: [aime25]
temperatures: [0.7]
samples: 13312
max_tokens: 8192
judge: {scope: pool}
