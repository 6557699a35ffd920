"""Evaluates a model for a training loop or a notebook, by the stages of a launch, in a scratch folder."""
