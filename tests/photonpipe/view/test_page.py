import base64
import http.client
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect
from support.browser import chromium, find_chromium
from support.cluster import is_alive, wait_for

import photonpipe
from photonpipe import Classifier
from photonpipe.errors import SourceError
from photonpipe.pipeline.records import Observer
from photonpipe.view.process import PageProcess
from photonpipe.view.server import PageServer

PHOTONPIPE = sys.executable, "-m", "photonpipe"
RATES = np.random.default_rng(0).uniform(0.002, 0.02, (3, 8, 8))
MARKUP = ["<img src=x onerror=alert(1)>", "</td><b>&amp;", "猫 \"'"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("Chromium is not installed")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """It must raise no error, open no dialog, and ask for nothing but its own server."""
    faults, requests = [], []
    with closing(browser.new_page(viewport={"width": 1200, "height": 870})) as opened:
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: faults.append(dialog.message))
        opened.on("request", lambda request: requests.append(request.url))
        yield opened
        assert faults == []
        assert [url for url in requests if not url.startswith(opened.url)] == []


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "ipc://feed"


@contextmanager
def command(*arguments):
    """The running command, and the address that it printed."""
    line = [*PHOTONPIPE, *arguments]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            announced = process.stderr.readline()
            assert announced.startswith("Live view: http://127.0.0.1:"), announced
            yield process, announced.split()[-1]
        finally:
            process.kill()


class Stall(Observer):
    """Keeps the run from reading for long enough to lose frames."""

    def block(self, block):
        if 5 <= block.trial < 10 and not block.last:
            time.sleep(0.01)


def colours(page, canvas):
    script = """canvas => {
        const { width, height, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [height, width, btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""))];
    }"""
    height, width, text = page.locator(canvas).evaluate(script)
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(height, width, 4)[..., :3].astype(int)


def pixels_of(picture, colour):
    return np.abs(picture - colour).max(2) < 30


def test_one_page_follows_run_after_run(page, endpoint):
    with command("view", endpoint) as (viewer, url):
        page.goto(url)
        expect(page.locator("#state")).to_have_text("Waiting for a run")
        for trials, labels in (60, ["a", "b", "c"]), (25, MARKUP):
            classifier = Classifier.from_templates(RATES, labels=labels, error=0.3)
            with photonpipe.open("emulator", rates=RATES) as source:
                decisions = []
                for decision in photonpipe.run(source, classifier, trials=trials, view=endpoint):
                    if not decisions:
                        time.sleep(1.1)  # A viewer that joined late has the scene after this.
                    decisions.append(decision)
            wrong = sum(decision.label != trial % 3 for trial, decision in enumerate(decisions))
            expect(page.locator("#trials")).to_have_text(str(trials))
            expect(page.locator("#state")).to_have_text("Run ended")
            expect(page.locator("#error")).to_have_text(f"{wrong / trials:.2%}")
            expect(page.locator("#error-note")).to_have_text(f"{wrong} wrong · target 30%")
            rows = [row.split("\t")[:5] for row in page.locator("#latest tr").all_inner_texts()]
            assert rows[::-1] == [
                [str(trial), labels[decision.label], labels[trial % 3], str(decision.frames), str(decision.photons)]
                for trial, decision in list(enumerate(decisions))[-10:]
            ]
        assert page.locator("img, b").count() == 0
        viewer.send_signal(signal.SIGINT)
        assert (viewer.wait(10), viewer.stderr.read().strip()) == (130, "")


def test_the_page_draws_photons_region_bad_pixels_and_evidence(page, tmp_path, capsys):
    scenes = np.full((3, 16, 16), 1e-6)
    scenes[:, 2:10, 6:14] = RATES
    bad = np.zeros((16, 16), bool)
    bad[13, 2] = True
    np.save(tmp_path / "bad.npy", bad)
    classifier = Classifier.from_templates(RATES, labels=MARKUP, error=1e-4)
    with photonpipe.open("emulator", rates=scenes, paced=True, fifo_frames=500) as source:
        options = {"roi": "2,6,8,8", "calibration": tmp_path / "bad.npy", "out": tmp_path / "run.h5"}
        decisions = photonpipe.run(source, classifier, trials=200, view=True, observers=[Stall()], **options)
        next(decisions)
        page.goto(capsys.readouterr().err.split()[-1])
        expect(page.locator("#about")).to_contain_text("16×16")  # noqa: RUF001
        assert len(list(decisions)) == 199
    expect(page.locator("#state")).to_have_text("Run ended")
    lost = photonpipe.load_run(tmp_path / "run.h5").summary.lost_frames
    assert lost > 0
    expect(page.locator("#lost")).to_have_text(f"{lost:,}")
    expect(page.locator("#latency")).to_have_text(re.compile(r"\d [µm]?s"))
    expect(page.locator("#region")).to_have_text("region 8×8 at 2,6")  # noqa: RUF001
    expect(page.locator("#bad")).to_have_text("1 bad pixel")

    sensor = colours(page, "#sensor")
    middles = ((np.arange(16) + 0.5) * len(sensor) / 16).astype(int)
    cells = sensor[np.ix_(middles, middles)]
    np.testing.assert_array_equal(cells[..., 0] > cells[..., 2] + 50, bad)
    np.testing.assert_array_equal((cells[..., 2] > 20) & ~bad, scenes[0] > 1e-3)
    rows, columns = np.nonzero(sensor[..., 0] > sensor[..., 2] + 50)
    frame = rows < len(sensor) * 12 / 16
    corners = rows[frame].min(), columns[frame].min(), rows[frame].max(), columns[frame].max()
    np.testing.assert_allclose(np.array(corners) * 16 / len(sensor), [2, 6, 10, 14], atol=0.15)

    expect(page.locator("#verdict")).to_have_text(re.compile("Answer: .* · correct"))
    evidence = colours(page, "#evidence")[:, :600]
    leader_rows = np.nonzero(pixels_of(evidence, [0x56, 0xC8, 0xF5]))[0]
    threshold_row = np.bincount(np.nonzero(pixels_of(evidence, [0xF5, 0xBD, 0x56]))[0]).argmax()
    assert leader_rows.min() <= threshold_row < leader_rows.max() - 50


def test_view_runs_the_model_on_a_sensors_server_that_starts_later(page, endpoint):
    with command("view", endpoint) as (viewer, url), ExitStack() as started:
        page.goto(url)
        server = started.enter_context(subprocess.Popen([*PHOTONPIPE, "serve", "emulator", "--bind", endpoint]))
        started.callback(server.kill)
        expect(page.locator("#about")).to_contain_text("100,000 frames/s · mnist")
        expect(page.locator("#latest tr")).to_have_count(10)
        children = psutil.Process(viewer.pid).children()
        viewer.kill()
        expect(page.locator("#state")).to_have_text("Disconnected")
        assert children
        wait_for(lambda: not any(map(is_alive, children)))


def test_the_server_answers_only_to_its_own_name_and_files():
    def status(path, host):
        with closing(http.client.HTTPConnection(*server.server_address, timeout=10)) as connection:
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

    with PageServer(0) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert [status("/", host) for host in ("127.0.0.1:1", "localhost", "example.invalid")] == [200, 200, 403]
        assert [status(path, "localhost") for path in ("/server.py", "/../errors.py", "/news?x")] == [404] * 3


def test_a_taken_port_is_named(endpoint):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SourceError, match="another with --port"):
        PageProcess(endpoint, taken.getsockname()[1])
