"""Asks a model on a server about traces: the judge about their reasoning, a grader about their answers."""
