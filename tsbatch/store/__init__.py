"""The run directory. docs/run-directory.md describes its format."""
