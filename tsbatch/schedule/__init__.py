"""Where and when the stages run: on Slurm through submitit, or in the foreground."""
