"""Temperature sweeps of language models on Slurm."""

__version__ = "0.1.0"
