"""Run the engines of one array task or local run: one in this process, or several beside it.

Both runners use it, so GPUs are shared out and hangs are noticed in the same way everywhere.
"""
