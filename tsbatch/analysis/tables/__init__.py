"""Turns a pool into its rows of the result tables."""
