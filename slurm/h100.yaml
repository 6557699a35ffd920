# A profile for a cluster of H100 nodes. Copy it, put in your site's names, and check it with
#   tsbatch doctor CONFIG --cluster THIS_FILE
# `null` drops an option. Any other sbatch option goes under `sbatch:`, such as sbatch: {mem-per-cpu: 8G}.
account: null
setup: []  # shell lines before every job, such as "module load cuda"

generate:
  partition: gpu
  gres: "gpu:h100:1"
  cpus: 8
  mem: 64G
  time: "4:00:00"
  parallel: 64  # generate tasks at once, over all models

cpu:  # every other stage
  partition: cpu
  cpus: 8
  mem: 16G
  time: "1:00:00"

# A reward model gets `generate` with one GPU, and a model as grader is called from `cpu`. To change that:
# score: {mem: 32G}
# network: login  # or the keys of nodes that have a network, such as {partition: transfer}

# Where a job gets a whole node, ask for all of its GPUs and add `gpus_per_engine: 1` to `generate`.

# What differs for one model. An engine with several GPUs uses tensor parallelism.
# models:
#   qwen3-8b: {gres: "gpu:h100:2", mem: 128G}
