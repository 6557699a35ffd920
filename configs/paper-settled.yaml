# The grid of paper.yaml, in which a cell stops once it holds 4 correct traces (docs/early-exit.md).
# It gives every Pass@K, Base and Pass@All without bias, but not the paper's simulation of voting, which
# needs every sample.
# `launch --pilot` forecasts the cost with and without early exit.
models:
  - {id: Qwen/Qwen3-0.6B, name: qwen3-0.6b, thinking: false}
  - {id: Qwen/Qwen3-1.7B, name: qwen3-1.7b, thinking: false}
  - {id: Qwen/Qwen3-4B, name: qwen3-4b, thinking: false}
  - {id: Qwen/Qwen3-8B, name: qwen3-8b, thinking: false}
datasets: [aime25, aime24, math500-l5, livecodebench-v6, hi-tom]
temperatures: {start: 0.0, stop: 1.2, step: 0.1}
samples: 1024
early_exit: settled
max_tokens: 8192
base_temperature: 0.6
judge: {datasets: [aime25, aime24], max_rate: 0.03125, scope: pool}
