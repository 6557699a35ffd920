"""Does what each command asks for. The command line and the Python API both call it."""
