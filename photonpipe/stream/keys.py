"""The CURVE key that a server and its clients share, which encrypts the stream and admits the clients."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from ..errors import InputError, StorageError
from ..inputs.text import read_text

_HEADING = "photonpipe-key-1"


@dataclass(frozen=True)
class Key:
    public: bytes
    secret: bytes = field(repr=False)

    def callback(self, domain: str, client_key: bytes) -> bool:
        """Whether to admit a client. The authenticator calls this by name."""
        return client_key == self.public

    def lock(self, server: zmq.Socket[bytes]) -> ThreadAuthenticator:
        """Call before binding, and stop the result after closing the socket."""
        authenticator = ThreadAuthenticator(server.context)
        authenticator.start()
        authenticator.configure_curve_callback(credentials_provider=self)
        server.curve_server, server.curve_secretkey = True, self.secret
        return authenticator

    def unlock(self, client: zmq.Socket[bytes]) -> None:
        client.curve_serverkey, client.curve_publickey, client.curve_secretkey = self.public, self.public, self.secret


def write_key(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise StorageError(
            f"{path}: the file exists, and may be a key in use. Remove it or choose another name."
        ) from None
    with os.fdopen(descriptor, "w") as file:
        file.write(f"{_HEADING} {zmq.curve_keypair()[1].decode()}\n")


def read_key(path: str | os.PathLike[str]) -> Key:
    try:
        secret = read_text(Path(path)).strip().removeprefix(_HEADING).strip().encode("ascii")
        return Key(zmq.curve_public(secret), secret)
    except InputError:
        raise
    except (ValueError, zmq.ZMQError):
        raise InputError(f"{path}: this is not a key. Make one with `photonpipe keygen`.") from None
