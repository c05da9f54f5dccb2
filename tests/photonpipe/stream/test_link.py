"""Faults of the link between a server and its client."""

import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest
import zmq
from support.serving import await_line, command, eventually, serving

import photonpipe
from photonpipe.errors import InputError, SourceError, StorageError
from photonpipe.sources.source import Start
from photonpipe.stream import wire
from photonpipe.stream.keys import read_key, write_key


@pytest.fixture(scope="module")
def classifier():
    return photonpipe.Classifier("mnist-fast")


@pytest.fixture(scope="module")
def expected(classifier):
    with photonpipe.open("emulator") as source:
        return list(photonpipe.run(source, classifier, trials=12))


@pytest.fixture
def ipc():
    """pytest's own folders can be too long for a socket's name."""
    folder = tempfile.mkdtemp()
    yield f"ipc://{folder}/link"
    shutil.rmtree(folder)


def decide(endpoint, classifier, trials=12, **options):
    with photonpipe.open(endpoint, **options) as source:
        return list(photonpipe.run(source, classifier, trials=trials))


class Watched:
    """Opens paced emulators, and knows whether the latest still exposes."""

    def __call__(self):
        self.source = photonpipe.open("emulator", paced=True)
        self.closed, close = threading.Event(), self.source.close
        self.source.close = lambda: (close(), self.closed.set())
        return self.source


def test_each_run_gets_the_source_afresh(classifier, expected):
    with serving() as server:
        assert decide(server.endpoint, classifier) == expected
        assert decide(server.endpoint, classifier) == expected


def test_a_run_that_is_left_early_does_not_leak_into_the_next(classifier, expected):
    with serving() as server, photonpipe.open(server.endpoint) as source:
        first = photonpipe.run(source, classifier, trials=3)
        assert list(first) + list(photonpipe.run(source, classifier, trials=4)) == expected[:7]
        endless = photonpipe.run(source, classifier, trials=1000)
        assert next(endless) == expected[7]
        endless.close()
        assert list(photonpipe.run(source, classifier, trials=4)) == expected[8:]


def test_the_client_may_start_first(classifier, expected, ipc):
    decisions = []
    client = threading.Thread(target=lambda: decisions.extend(decide(ipc, classifier)))
    client.start()
    time.sleep(0.3)
    with serving(endpoint=ipc):
        client.join()
    assert decisions == expected


def test_an_absent_server_is_named(ipc):
    with pytest.raises(SourceError, match=r"no server answered in 0\.2 s"):
        photonpipe.open(ipc, timeout_s=0.2)


def test_a_second_client_gets_neither_frames_nor_control(classifier, expected):
    with serving() as server, photonpipe.open(server.endpoint) as source:
        decisions = photonpipe.run(source, classifier, trials=12)
        first = next(decisions)
        with pytest.raises(SourceError, match="busy"):
            photonpipe.open(server.endpoint)
        with zmq.Context() as context, context.socket(zmq.DEALER) as other:
            other.linger, other.rcvtimeo = 0, 10_000
            other.connect(server.endpoint)
            for message in b"", b"noise" * 9, wire.encode(wire.STOP, 0, 1), wire.encode(wire.CREDIT, 0, 9):
                other.send(message)
                assert wire.decode(other.recv())[0] == wire.ERROR
        assert [first, *decisions] == expected


def test_a_slow_caller_is_waited_for(classifier, expected):
    with serving(timeout_s=0.7) as server, photonpipe.open(server.endpoint, timeout_s=0.7) as source:
        decisions = photonpipe.run(source, classifier, trials=12)
        first = next(decisions)
        time.sleep(1.2)
        assert [first, *decisions] == expected


def test_a_frozen_server_is_noticed_and_a_restarted_one_is_not_believed(classifier, ipc, tmp_path):
    with command("serve", "emulator", "--bind", ipc) as server:
        await_line(server, "Serving on")
        with photonpipe.open(ipc, timeout_s=1) as source:
            decisions = photonpipe.run(source, classifier, trials=10**6, out=tmp_path / "run.h5")
            before = [next(decisions) for _ in range(3)]
            server.send_signal(signal.SIGSTOP)
            with pytest.raises(SourceError, match="silent for 1 s"):
                list(decisions)
        assert photonpipe.load_run(tmp_path / "run.h5").trials["photons"][:3].tolist() == [d.photons for d in before]

        server.send_signal(signal.SIGCONT)
        with photonpipe.open(ipc) as source:
            decisions = photonpipe.run(source, classifier, trials=10**6)
            assert next(decisions) == before[0]
            server.kill()
            server.wait()
            with serving(endpoint=ipc), pytest.raises(SourceError, match="it restarted"):
                list(decisions)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_exposure_stops_when_the_runtime_dies_or_freezes(fault, classifier, expected):
    sources = Watched()
    with serving(sources, timeout_s=2) as server:
        with command("attach", server.endpoint, "--model=mnist-fast", "--trials=1000000") as client:
            await_line(client, "trial 0")
            closed = sources.closed
            client.send_signal(fault)
            assert closed.wait(20)
        assert decide(server.endpoint, classifier) == expected


def test_a_server_with_no_credit_sends_no_more():
    reads = []

    def counted():
        source = photonpipe.open("emulator")
        read = source.read
        source.read = lambda timeout_s: (reads.append(1), read(timeout_s))[1]
        return source

    with serving(counted) as server, photonpipe.open(server.endpoint) as source:
        source.control(Start(None))
        eventually(lambda: reads)
        time.sleep(0.3)
        assert len(reads) <= 8


def test_only_the_key_admits_a_client(classifier, expected, tmp_path):
    right, wrong = tmp_path / "right.key", tmp_path / "wrong.key"
    write_key(right), write_key(wrong)
    assert right.stat().st_mode & 0o077 == 0
    with pytest.raises(StorageError, match="exists"):
        write_key(right)
    with serving(key=read_key(right)) as server:
        for options in {}, {"key": wrong}:
            with pytest.raises(SourceError, match="--key"):
                photonpipe.open(server.endpoint, timeout_s=0.3, **options)
        # Knowing the server's public key is not enough.
        with zmq.Context() as context, context.socket(zmq.DEALER) as other:
            read_key(wrong).unlock(other)
            other.linger, other.curve_serverkey = 0, read_key(right).public
            other.connect(server.endpoint)
            other.send(wire.encode(wire.HELLO, 1))
            assert not other.poll(300)
        right.write_bytes(b"\xef\xbb\xbf" + right.read_bytes().replace(b"\n", b"\r\n"))
        assert decide(server.endpoint, classifier, key=right) == expected


@pytest.mark.parametrize("endpoint", ["tcp://*:5555", "tcp://0.0.0.0:5555", "tcp://eth0:5555", "tcp://[::]:5555"])
def test_other_interfaces_need_a_key_or_leave(endpoint):
    with pytest.raises(InputError, match="keygen"), serving(endpoint=endpoint):
        pass


def test_an_ipc_path_is_not_taken_over(ipc):
    with serving(endpoint=ipc), pytest.raises(SourceError, match="another server"), serving(endpoint=ipc):
        pass
    notes = Path(ipc.removeprefix("ipc://")).with_name("notes")
    notes.write_text("mine")
    with pytest.raises(SourceError, match="a file"), serving(endpoint=f"ipc://{notes}"):
        pass
    assert notes.read_text() == "mine"
