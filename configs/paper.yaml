# The grid of arXiv 2510.02611: 4 models x 569 questions x 12,289 traces = 28 million traces.
# docs/paper.md lists what we chose where the paper is silent. Try `launch --pilot` first.
models:
  - {id: Qwen/Qwen3-0.6B, name: qwen3-0.6b, thinking: false}
  - {id: Qwen/Qwen3-1.7B, name: qwen3-1.7b, thinking: false}
  - {id: Qwen/Qwen3-4B, name: qwen3-4b, thinking: false}
  - {id: Qwen/Qwen3-8B, name: qwen3-8b, thinking: false}
datasets: [aime25, aime24, math500-l5, livecodebench-v6, hi-tom]
temperatures: {start: 0.0, stop: 1.2, step: 0.1}
samples: 1024
max_tokens: 8192
base_temperature: 0.6
voting: {tau_intra: 0.8, tau_cross: 1.0, min_rounds: 128}
judge: {datasets: [aime25, aime24], max_rate: 0.03125, scope: pool}
