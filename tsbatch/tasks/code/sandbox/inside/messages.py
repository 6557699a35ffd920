"""Lists the messages between the grader, the warm interpreter and a child. Each is one packet."""

MAX_BYTES = 1024

# The grader to the warm interpreter, with four descriptors: a child's channel, program, input and output.
COMPILE = b"c"
SCRIPT = b"s"
FUNCTION = b"f"  # followed by the function's name
CHECKS = b"t"  # for tests that are code; a NUL divides the code that runs first from the program

# The warm interpreter or a child to the grader. READY comes before any of the program runs.
READY = b"r"
FAILED = b"!"  # followed by the cause
ANSWERED = b"a"
RAISED = b"e"  # followed by the exception's name, and for a failed import by the module's

# The grader to a child that holds a function, or takes checks.
CALL = b"n"

# Starts a returned value that equals no JSON value, such as a set or a list of tuples.
NOT_JSON = b"~"
