"""Trials, blocks and files for the tests of logs, recordings and reports."""

import math
import os
from pathlib import Path

import numpy as np
from support.journal.sitecustomize import ENTRY

from photonpipe.deciding.templates import TemplateClassifier
from photonpipe.log.rows import TRIAL
from photonpipe.log.writer import LogWriter
from photonpipe.pipeline.records import Account, Setup, Trial
from photonpipe.sources.block import Block, Sensor

JOURNAL_FOLDER = str(Path(__file__).parent / "journal")
PAGE_BYTES = 4096


def sensor_of(height=8, width=8, **fields):
    return Sensor(**{"name": "test", "height": height, "width": width, "frame_period_s": 1e-5} | fields)


def setup_of(sensor=None, *, labels=("a", "b", "c"), mapping=None, shape=None, settings=None):
    sensor = sensor or sensor_of()
    rates = np.random.default_rng(0).uniform(0.01, 0.1, (len(labels), *(shape or sensor.shape[:2])))
    decider = TemplateClassifier(rates, error=0.01)
    decider.attach(sensor, mapping)
    decider.labels = labels
    return Setup(sensor=sensor, pixel_map=decider.pixel_map, decider=decider, trials=None, settings=settings or {})


def random_trials(count, seed=0, *, classes=3, labelled=True):
    """Rows whose confidence is the true chance of a right answer."""
    random = np.random.default_rng(seed)
    rows = np.zeros(count, TRIAL)
    rows["trial"] = np.arange(count)
    rows["frames"] = 1 + random.lognormal(5, 0.7, count)
    rows["overshoot"] = random.integers(0, 9, count)
    rows["first_frame"][1:] = np.cumsum(rows["frames"] + rows["overshoot"])[:-1]
    rows["exposure_s"], rows["exposure_ppp"] = rows["frames"] * 1e-5, rows["frames"] * 0.0025
    rows["photons"] = random.poisson(rows["frames"] * 0.3)
    rows["confidence"] = 1 - random.beta(0.5, 12, count)
    truth = random.integers(0, classes, count)
    wrong = random.random(count) > rows["confidence"]
    rows["label"] = (truth + wrong * random.integers(1, classes, count)) % classes
    rows["truth"] = truth if labelled else -2
    rows["forced"], rows["truncated"] = random.random((2, count)) < 0.01
    for stage in "queue_s", "link_s", "decide_s":
        rows[stage] = random.lognormal(math.log(2e-5), 0.5, count)
        rows["latency_s"] += rows[stage]
    for unused in "location", "onset_frame", "onset_earliest", "onset_latest", "dose":
        rows[unused] = -1
    return rows


def as_trials(rows):
    return [Trial(*row) for row in rows.tolist()]


def account_of(rows):
    used, discarded, lost = (int(rows[name].sum()) for name in ("frames", "overshoot", "lost_frames"))
    return Account(used + discarded + lost, used, discarded, lost)


def write_log(path, rows, setup=None):
    writer = LogWriter(path)
    writer.start(setup or setup_of())
    for trial in as_trials(rows):
        writer.trial(trial)
    writer.close(account_of(rows), hurry=False)
    return path


def random_blocks(sensor, count, seed=0, *, most_frames=6, light=(0.0, 0.02, 0.5), mishaps=0.1):
    """A stream with all that a block can say: trials, gaps, pauses, gates and changes of exposure."""
    random = np.random.default_rng(seed)
    trial = frame = 0
    exposure_s = 1e-5
    for number in range(count):
        lost, skipped, pause, gated, changed, last = (random.random(6) < mishaps).tolist()
        lost, skipped = lost * int(random.integers(1, 9)), skipped * int(random.integers(1, 9))
        exposure_s = random.uniform(1e-6, 1e-4) if changed else exposure_s
        dense = random.poisson(random.choice(light), (random.integers(most_frames + 1), sensor.pixels))
        frames, pixels = np.nonzero(dense)
        offsets = np.searchsorted(frames, np.arange(len(dense) + 1)).astype(np.uint32)
        counts = None if sensor.binary or random.random() < 0.3 else dense[frames, pixels].astype(np.uint16)
        gate = random.random(sensor.pixels) < 0.5 if gated else None
        last = last or number == count - 1
        block = Block(
            trial, frame + lost + skipped, offsets, pixels.astype(np.uint32), counts, exposure_s, trial % 4 - 1, last,
            lost, skipped, pause * 0.25, gate,
        )  # fmt: skip
        yield block
        trial, frame = trial + last, block.end_frame


def story(blocks):
    """All that a stream says, in a form that does not depend on where its blocks are cut."""
    told = []
    for block in blocks:
        if block.lost or block.skipped or block.pause_s or block.gate is not None:
            gate = None if block.gate is None else block.gate.tobytes()
            told.append(("before", block.trial, block.first_frame, block.lost, block.skipped, block.pause_s, gate))
        offsets, pixels = block.offsets.tolist(), block.pixels.tolist()
        events = list(zip(pixels, [1] * len(pixels) if block.counts is None else block.counts.tolist(), strict=True))
        for index in range(block.frames):
            photons = sorted(events[offsets[index] : offsets[index + 1]])
            told.append(("frame", block.trial, block.first_frame + index, block.truth, block.exposure_s, photons))
        if block.last:
            told.append(("end", block.trial, block.end_frame, block.truth))
    return told


def states_after_each_write(path, before):
    """Replay a journal onto the bytes `before`, stopping wherever a kill could: after each page of each write."""
    journal, position = Path(f"{path}.journal").read_bytes(), 0
    state = path.with_name("killed.h5")
    state.write_bytes(before)
    yield state
    with state.open("r+b", buffering=0) as file:
        while position < len(journal):
            address, length = ENTRY.unpack_from(journal, position)
            position += ENTRY.size
            if length < 0:
                file.truncate(address)
                yield state
            while length > 0:
                piece = min(length, PAGE_BYTES - address % PAGE_BYTES)
                os.pwrite(file.fileno(), journal[position : position + piece], address)
                address, position, length = address + piece, position + piece, length - piece
                yield state
    assert state.read_bytes() == path.read_bytes(), "the journal missed a write"
