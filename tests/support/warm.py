"""Starting Python scripts without the two seconds that importing the libraries takes.

A server imports the libraries, though nothing of photonpipe, and forks a process for each client. That process has the
client's arguments, folder, environment, streams and signals. It and its children end when the client does.
"""

import json
import os
import signal
import socket
import sys

LIBRARIES = (
    *("h5py", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg", "matplotlib.figure", "msgspec"),
    *("numba.experimental.structref", "onnx", "onnxruntime", "rich.progress", "scipy.special", "typer", "zmq"),
)


def serve(address):
    """Returns only in a forked process, once that has become what its client asked for."""
    import gc
    import importlib
    import threading

    for library in LIBRARIES:
        importlib.import_module(library)
    sys.modules["numba"].core.registry.cpu_target.target_context.refresh()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while (client := server.accept()[0]) and os.fork():
            client.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile() as lines:
        sys.argv, folder, environment = json.loads(lines.readline())
    os.setsid()

    def pass_on_signals():
        while number := client.recv(1):
            os.kill(script, number[0])
        os.killpg(0, signal.SIGKILL)

    if script := os.fork():
        for stream in streams:
            os.close(stream)
        client.sendall(b"\0")
        threading.Thread(target=pass_on_signals).start()
        status = os.waitstatus_to_exitcode(os.waitpid(script, 0)[1])
        client.sendall(bytes([status if status >= 0 else 128 - status]))
        os.killpg(0, signal.SIGKILL)
    client.close()
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def call(address, arguments):
    """The script's exit status."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        server.recv(1)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda number, _: server.sendall(bytes([number])))
        return server.recv(1)[0]


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(call(sys.argv[1], sys.argv[2:]))
    import runpy

    serve(sys.argv[1])
    runpy.run_path(sys.argv[0], run_name="__main__")
