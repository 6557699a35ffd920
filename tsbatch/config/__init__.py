"""Reads and checks the config and the cluster profile."""
