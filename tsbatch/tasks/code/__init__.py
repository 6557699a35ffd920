"""Programming problems in LiveCodeBench's format, graded by running each program in a sandbox."""

from tsbatch.tasks.code.task import CodeTask

__all__ = ["CodeTask"]
