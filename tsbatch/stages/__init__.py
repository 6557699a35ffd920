"""The work itself. Each stage reads files of the run and writes its own; none knows where it runs."""
