"""Helps before a first launch: `init` writes starter files, and `doctor` checks them."""
