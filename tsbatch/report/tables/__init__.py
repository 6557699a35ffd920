"""Builds the tables that people read: on the page, in the terminal and in LaTeX."""
