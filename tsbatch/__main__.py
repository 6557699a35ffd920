"""Lets `python -m tsbatch` run the command line."""

from tsbatch.cli import main

if __name__ == "__main__":
    main(prog_name="tsbatch")
