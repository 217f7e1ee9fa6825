"""Waits for a line, and then makes the kernel use many kinds of tracepoint fields."""

import mmap
import os
import signal
import socket
import sys
import time


def connect() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address) as client, server.accept()[0] as accepted:
            client.send(b"x")
            accepted.recv(1)
    return int(address[1])


print("ready", flush=True)
sys.stdin.readline()
port = connect()
with mmap.mmap(-1, 1 << 16) as memory:
    memory.write(bytes(len(memory)))
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.raise_signal(signal.SIGUSR1)
os.close(os.open(os.devnull, os.O_WRONLY | os.O_APPEND))
time.sleep(0.001)
print(port, flush=True)
sys.stdin.readline()
