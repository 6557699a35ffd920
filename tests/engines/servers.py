"""Run a real OpenAI-compatible server for the length of a test."""

import random
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress


def _free_port():
    """Ports from 32768 on go to outgoing connections, one of which could take it while the server starts."""
    while True:
        port = random.SystemRandom().randrange(10000, 32768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextmanager
def serving(command, **options):
    """Run a server on a free port of this machine, and give its address once it is ready."""
    port = _free_port()
    server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **options)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        while True:
            assert server.poll() is None
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait(120)
