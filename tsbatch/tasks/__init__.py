"""Holds the tasks. Each loads one kind of question, and extracts and grades its answers."""

from tsbatch.errors import InputError
from tsbatch.plugins import load_plugin
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings

__all__ = ["Grade", "Question", "Task", "TaskSettings", "task_class"]

BUILT_IN = {
    "math": "tsbatch.tasks.math:MathTask",
    "code": "tsbatch.tasks.code:CodeTask",
    "tom": "tsbatch.tasks.tom.task:TomTask",
    "choice": "tsbatch.tasks.choice.task:ChoiceTask",
    "text": "tsbatch.tasks.text:TextTask",
}


def task_class(name: str) -> type[Task]:
    """Return the task called `name`. Importing it is light: sympy and the sandbox load only to grade."""
    found = load_plugin(name, BUILT_IN, "task")
    if isinstance(found, type) and issubclass(found, Task):
        return found
    if isinstance(found, type) or not callable(found):
        raise InputError(f"The task '{name}' must be a subclass of tsbatch.Task or a function.")
    from tsbatch.tasks.function import task_of_function

    return task_of_function(found, name)
