"""Estimates Pass@K, and compares ways of spending a budget of samples."""
