"""The typed config and cluster profile, and their messages."""
