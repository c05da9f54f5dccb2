import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom
from support.likelihoods import draw, pixel_log_likelihoods, search_scenes, spot

import photonpipe
from photonpipe import Classifier, Search
from photonpipe.errors import InputError
from photonpipe.pipeline.records import Observer
from photonpipe.sources.events import to_dense

BEAD = 0.01 + np.array([0, 0.02])[:, None, None] * spot(4, 0.8)


class Film(Observer):
    """Each trial's frames, and the pixels that the source says were lit in each."""

    def __init__(self, shape):
        self.shape, self.frames, self.lit = shape, {}, {}

    def block(self, block):
        lit = self.lit.setdefault(block.trial, [])
        gate = block.gate if block.gate is not None else lit[-1] if lit else np.ones(np.prod(self.shape), bool)
        lit += [gate] * block.frames
        self.frames.setdefault(block.trial, []).extend(to_dense(block, gate.size) > 0)

    def used(self, trial, frames):
        return (np.reshape(part[trial][:frames], (-1, *self.shape)) for part in (self.frames, self.lit))


@pytest.mark.parametrize("delay", [0, 7, 30])
def test_a_search_stays_exact_under_each_pixels_own_exposure(delay):
    search, film = Search(BEAD, target=1, grid=(2, 2), active=True), Film((8, 8))
    with photonpipe.open("emulator", gate_delay_frames=delay, **search_scenes(BEAD, 2)) as source:
        decisions = list(photonpipe.run(source, search, trials=8, observers=[film]))
    for trial, decision in enumerate(decisions):
        frames, lit = film.used(trial, decision.frames)
        pixels = (pixel_log_likelihoods(frames, np.tile(BEAD, (1, 2, 2))) * lit[:, None]).sum(axis=0)
        odds = np.exp((pixels[1] - pixels[0]).reshape(2, 4, 2, 4).sum(axis=(1, 3))).mean()
        assert decision.confidence == pytest.approx([1, odds][decision.label] / (1 + odds), abs=1e-6)
        assert decision.dose == lit.sum() < lit.size
        assert lit[:delay].all()


def test_templates_stay_exact_in_a_loop_of_ones_own():
    random = np.random.default_rng(0)
    rates = random.uniform(0.02, 0.05, (5, 4, 4))
    classifier, scores, dose = Classifier.from_templates(rates, active=True, error=1e-4), np.zeros(5), 0
    decision, gates = None, set()
    while decision is None:
        if classifier.wanted_gate is not None:
            lit, classifier.wanted_gate = classifier.wanted_gate.reshape(4, 4), None
            classifier.set_gate(lit)
            gates.add(lit.tobytes())
        frame = draw(random, rates[3] * lit, 1)
        decision = classifier.push(frame)
        scores += pixel_log_likelihoods(frame, rates)[0][:, lit].sum(axis=1)
        dose += lit.sum()
    assert (decision.label, decision.dose) == (3, dose)
    assert classifier.evidence()[0] == pytest.approx(np.log(softmax(scores)), abs=1e-3)
    assert len(gates) > 2


def test_active_search_takes_under_half_the_dose_at_the_same_error(tmp_path):
    trials, doses = 192, {}
    for active in False, True:
        with photonpipe.open("emulator", gate_delay_frames=10, **search_scenes(BEAD, 4)) as source:
            search, out = Search(BEAD, target=1, grid=(4, 4), active=active), tmp_path / f"{active}.h5"
            list(photonpipe.run(source, search, trials=trials, out=out))
        run = photonpipe.load_run(out)
        assert binom.sf(run.summary.errors - 1, trials, 0.01) > 0.01
        doses[active] = (run.trials["dose"] if active else run.trials["frames"] * 256).mean()
    assert 0 < doses[True] < doses[False] / 2


def test_a_source_without_a_gate_is_decided_as_under_flood(tmp_path):
    np.save(tmp_path / "frames.npy", draw(np.random.default_rng(1), BEAD[1], 3000))
    with photonpipe.open(tmp_path / "frames.npy") as source:
        active = list(photonpipe.run(source, Classifier.from_templates(BEAD, active=True)))
    with photonpipe.open(tmp_path / "frames.npy") as source:
        flood = list(photonpipe.run(source, Classifier.from_templates(BEAD)))
    assert len(flood) > 3
    assert [(d.label, d.frames, d.dose) for d in active] == [(d.label, d.frames, 16 * d.frames) for d in flood]


def test_a_gate_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match="one bool for each"):
        Classifier.from_templates(BEAD).set_gate(np.ones(15, bool))
