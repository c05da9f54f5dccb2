from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from ...errors import InputError
from ..options import SourceName, SourceOptions, with_option_groups


@with_option_groups
def command(
    source: SourceName,
    options: SourceOptions,
    bind: Annotated[
        str, Option(metavar="ENDPOINT", help="Where to serve. spad512://HOST:PORT speaks that camera's protocol.")
    ] = "tcp://127.0.0.1:5555",
    open_to_all: Annotated[bool, Option("--open", help="Serve other machines without a key.")] = False,
    once: Annotated[bool, Option("--once", help="End after one run, or if no client comes in a minute.")] = False,
    timeout_s: Annotated[
        float, Option("--timeout", min=1, metavar="SECONDS", help="How long a client may be silent.")
    ] = 10.0,
) -> None:
    """Stream a source over ZeroMQ to one client at a time. The emulator runs in real time unless --unpaced.

    Example: photonpipe serve emulator --bind tcp://127.0.0.1:5555
    """
    from ...stream.keys import read_key
    from ...stream.server import Server

    key, options = options.key, replace(options, key=None)
    if not bind.startswith(("tcp://", "ipc://")):
        if key is not None:
            raise InputError(f"{bind}: a camera's own protocol has no keys. Leave out --key.")
        _serve_as_camera(source, bind, open_to_all, options.given())
        return
    if source.partition(":")[0] == "emulator" and "paced" not in options.given():
        options = replace(options, paced=True)
    secret = None if key is None else read_key(key)
    with Server(lambda: options.open(source), bind, key=secret, open_to_all=open_to_all, timeout_s=timeout_s) as server:
        print(f"Serving on {server.endpoint}", flush=True)
        if once:
            server.serve_once()
        else:
            server.serve()


def _serve_as_camera(source: str, endpoint: str, open_to_all: bool, options: dict[str, Any]) -> None:
    from importlib.metadata import entry_points

    from ...stream.endpoints import is_local

    servers = entry_points(group="photonpipe.servers")
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    if scheme not in servers.names or not port.isdecimal() or int(port) > 65535:
        schemes = ", ".join(["tcp", *sorted(servers.names)])
        raise InputError(f"--bind {endpoint}: write it as SCHEME://HOST:PORT, with one of {schemes}, or as ipc://PATH.")
    if not (is_local(endpoint) or open_to_all):
        raise InputError(f"{endpoint}: other machines could reach this, and its protocol has no keys. Pass --open.")
    servers[scheme].load()(source, host, int(port), **options)
