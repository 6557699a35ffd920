"""Builds the seccomp filters, in classic BPF, that limit a program's system calls.

Anything not listed fails with ENOSYS, on which the C library falls back to an older call. So there are no
sockets, signals, execve, ptrace, pipes, System V objects or io_uring, and no file can be removed, renamed,
linked or have its mode changed.
"""

import errno
import mmap
import os
import struct
from collections.abc import Iterable, Mapping

from tsbatch.tasks.code.sandbox.inside.syscalls import MACHINES, number

_FREE = """
    read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 ftruncate fsync
    stat lstat fstat newfstatat statx access faccessat readlink readlinkat getdents64 getcwd
    brk munmap mremap mprotect madvise futex set_robust_list rseq sched_yield sched_getaffinity
    exit exit_group rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    alarm setitimer getitimer pause nanosleep clock_nanosleep select pselect6 poll ppoll
    clock_gettime clock_getres gettimeofday time times getrusage
    getpid getppid gettid getuid geteuid getgid getegid uname sysinfo getrandom
"""
# The warm interpreter needs these. With no children and no socket but its channel, a program gains
# nothing from the last three; the child's filter takes the first two away.
_FOR_FORKING = "clone prctl recvmsg wait4 waitid"

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_OFFSET, _MACHINE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16

_CLONE_THREAD = 0x10000
_RLIMIT_CPU = 0
_O_TMPFILE = 0o20000000
_F_DUPFD, _F_GETFD, _F_SETFD, _F_GETFL, _F_DUPFD_CLOEXEC = 0, 1, 2, 3, 1030
_TCGETS, _FIONCLEX, _FIOCLEX = 0x5401, 0x5450, 0x5451


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)


_ALLOW = _step(_RETURN, 0x7FFF0000)
_REFUSE = _step(_RETURN, 0x00050000 | errno.EPERM)
_UNKNOWN = _step(_RETURN, 0x00050000 | errno.ENOSYS)


def warm_filter() -> bytes:
    """Build the filter of the warm interpreter, which every child inherits."""
    rules = {
        "open": _opening(flags_argument=1),
        "openat": _opening(flags_argument=2),
        # Shared anonymous memory outlives its mapping, and so would escape the limit on address space.
        "mmap": _when(3, [mmap.MAP_SHARED | mmap.MAP_ANON], _REFUSE, mmap.MAP_SHARED | mmap.MAP_ANON)
        + _ALLOW,
        # Other commands take locks, or have the kernel signal another process.
        "fcntl": _when(1, [_F_DUPFD, _F_GETFD, _F_SETFD, _F_GETFL, _F_DUPFD_CLOEXEC], _ALLOW) + _REFUSE,
        "ioctl": _when(1, [_TCGETS, _FIONCLEX, _FIOCLEX], _ALLOW) + _REFUSE,
        # Its own limits only, and not processor time, whose SIGKILL would pass for one from outside.
        "prlimit64": _when(1, [_RLIMIT_CPU], _REFUSE) + _when(0, [0], _ALLOW) + _REFUSE,
    }
    rules |= dict.fromkeys((_FREE + _FOR_FORKING).split(), _ALLOW)
    _, machine = MACHINES[os.uname().machine]
    this_machine = _step(_LOAD, _MACHINE_OFFSET) + _step(_IF_EQUAL, machine, skip_if_true=1) + _UNKNOWN
    return this_machine + _by_number(rules) + _UNKNOWN


def child_filter() -> bytes:
    """Build the filter that each child adds.

    A child may start threads but not processes, and dies with its parent.
    """
    threads_only = _when(0, [_CLONE_THREAD], _ALLOW, _CLONE_THREAD) + _REFUSE
    return _by_number({"clone": threads_only, "prctl": _REFUSE}) + _ALLOW


def _opening(flags_argument: int) -> bytes:
    """Build the rule for opening a file.

    Before version 3, Landlock lets a file that is not opened for writing be truncated.

    A file with no name would not count toward the scratch folder's size.
    """
    truncating = [os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE]
    return (
        _when(flags_argument, truncating, _REFUSE, os.O_TRUNC | os.O_ACCMODE)
        + _when(flags_argument, [_O_TMPFILE], _REFUSE, _O_TMPFILE)
        + _ALLOW
    )


def _when(argument: int, values: Iterable[int], action: bytes, mask: int = 0xFFFFFFFF) -> bytes:
    """Take the action if the argument's low word, masked, is one of the values; else go on."""
    steps = _step(_LOAD, _ARGUMENTS_OFFSET + 8 * argument) + _step(_AND, mask)
    return steps + b"".join(_step(_IF_EQUAL, value, skip_if_false=1) + action for value in values)


def _by_number(rules: Mapping[str, bytes]) -> bytes:
    """Build the filter that applies each call's rule. Every rule must end in an action."""
    steps = _step(_LOAD, _NUMBER_OFFSET)
    for name, rule in rules.items():
        if (call := number(name)) is not None:
            steps += _step(_IF_EQUAL, call, skip_if_false=len(rule) // 8) + rule
    return steps
