"""Holds the code that calls Slurm and submitit, and that reads Slurm's variables.

It builds on the plain data of `runners`: jobs, the queue, and the decision of what is missing.
"""
