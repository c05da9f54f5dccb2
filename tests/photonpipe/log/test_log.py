import math
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import asdict
from scipy.stats import binomtest
from support.storage import as_trials, random_blocks, random_trials, sensor_of, setup_of, write_log

import photonpipe
from photonpipe.errors import InputError
from photonpipe.log import summary
from photonpipe.log.curve import error_interval
from photonpipe.log.recorder import Recorder
from photonpipe.log.rows import TRIAL
from photonpipe.log.summary import Tally, summarise
from photonpipe.log.writer import LogWriter
from photonpipe.pipeline.records import Account

ROWS = random_trials(9000)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    setup = setup_of(sensor_of(settings={"seed": 7}), labels=("é", "b\0", "c"), settings={"hold_frames": 3})
    return write_log(tmp_path_factory.mktemp("log") / "run.h5", ROWS, setup)


def test_trials_go_straight_into_pandas(log):
    run = photonpipe.load_run(log)
    pd.testing.assert_frame_equal(pd.DataFrame(run.trials), pd.DataFrame(ROWS))
    assert run.finished and run.labels == ("é", "b\0", "c")
    assert "9,000" in repr(run) and f"{run.summary.error:.2%}" in repr(run)


def test_provenance_and_units(log):
    provenance = photonpipe.load_run(log).provenance
    assert provenance["versions"]["photonpipe"] == photonpipe.__version__
    assert provenance["sensor"]["settings"] == {"seed": 7} and provenance["settings"]["hold_frames"] == 3
    assert provenance["decider"]["error"] == 0.01
    with h5py.File(log) as file:
        units = file["trials"].attrs
        assert (units["latency_s_unit"], units["overshoot_unit"]) == ("s", "frames") and "label_unit" not in units


def test_the_stored_curve_is_what_pandas_makes_of_the_trials(log):
    with h5py.File(log) as file:
        stored = pd.DataFrame(file["curve"][:])
    pd.testing.assert_frame_equal(stored, pd.DataFrame(photonpipe.load_run(log).curve))
    ended = pd.DataFrame(ROWS).query("not truncated").eval("right = label == truth")
    groups = ended.groupby(pd.cut(ended["frames"], [0, *stored["max_frames"]]), observed=True)
    assert stored["trials"].tolist() == groups.size().tolist()
    np.testing.assert_allclose(stored["accuracy"], groups["right"].mean())
    np.testing.assert_allclose(stored["mean_exposure_ppp"], groups["exposure_ppp"].mean())
    assert stored["cumulative_accuracy"].iloc[-1] == pytest.approx(ended["right"].mean())


def test_every_stage_accounts_for_every_frame(tmp_path):
    recorder = Recorder(tmp_path / "raw.h5")
    observers = recorder, LogWriter(tmp_path / "run.h5", recorder=recorder)
    blocks = list(random_blocks(sensor_of(), 100))
    frames, skipped, lost = (sum(getattr(block, name) for block in blocks) for name in ("frames", "skipped", "lost"))
    decided = Account(blocks[-1].end_frame, frames - 5, skipped + 5, lost)
    for observer in observers:
        observer.start(setup_of())
        for block in blocks:
            observer.block(block)
        observer.close(decided, hurry=False)
    run, passed_on = photonpipe.load_run(tmp_path / "run.h5"), Account(blocks[-1].end_frame, frames, skipped, lost)
    assert run.account == {"source": passed_on, "decisions": decided, "recording": passed_on}
    assert len(run) == 0 and math.isnan(run.summary.error) and "error" not in str(run.summary)


def test_summary_counts_truncated_and_unlabelled_trials_apart():
    rows = ROWS.copy()
    rows["truth"][::7], rows["truth"][::11], rows["latency_s"][::5] = -2, -1, np.nan
    result, ended = summarise(rows), pd.DataFrame(rows).query("not truncated")
    known = ended.query("truth != -2")
    assert (result.trials, result.truncated, result.labelled) == (len(rows), len(rows) - len(ended), len(known))
    assert result.error == pytest.approx((known["label"] != known["truth"]).mean())
    assert result.forced == ended["forced"].sum()
    assert result.mean_exposure_ppp == pytest.approx(ended["exposure_ppp"].mean())
    assert result.median_photons == ended["photons"].median()
    assert result.latency.p99_s == pytest.approx(ended["latency_s"].quantile(0.99))


@pytest.mark.parametrize(("errors", "trials"), [(0, 10), (1, 3), (83, 10_000), (5, 5)])
def test_the_interval_is_wilsons(errors, trials):
    assert error_interval(errors, trials) == pytest.approx(binomtest(errors, trials).proportion_ci(method="wilson"))


@pytest.mark.parametrize(("sample", "tolerance"), [(10_000, 1e-9), (2000, 0.06)])
def test_a_tally_agrees_with_the_arrays(monkeypatch, sample, tolerance):
    monkeypatch.setattr(summary, "SAMPLE_TRIALS", sample)
    rows, tally = np.sort(ROWS, order="frames"), Tally()
    assert tally.summary().trials == 0
    for trial in as_trials(rows):
        tally.trial(trial)
    found, exact = asdict(tally.summary()), asdict(summarise(rows))
    assert found.pop("latency").max_s == exact.pop("latency").max_s
    for name, value in exact.items():
        assert found[name] == pytest.approx(value, rel=tolerance if "median" in name else 1e-9)


def claim_rows(file):
    del file["trials"]
    file.create_dataset("trials", (1 << 40,), TRIAL, chunks=(100,))


def link_elsewhere(file):
    del file["trials"]
    file["trials"] = h5py.ExternalLink("other.h5", "trials")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (claim_rows, "lacks some of its rows"),
        (link_elsewhere, "another file"),
        (lambda file: file.attrs.update(version=2), "Upgrade photonpipe"),
        (lambda file: file.attrs.update(format="photonpipe-recording"), "photonpipe replay"),
        (lambda file: file.attrs.update(decider="[1]"), "cannot be read"),
        (lambda file: file.attrs.pop("format"), "not a photonpipe log"),
    ],
)
def test_a_file_that_is_no_sound_log_is_refused(log, tmp_path, damage, cause):
    with h5py.File(shutil.copy(log, tmp_path), "r+") as file:
        damage(file)
    with pytest.raises(InputError, match=cause):
        photonpipe.load_run(tmp_path / log.name)


def test_a_log_of_version_1_still_reads():
    run = photonpipe.load_run(Path(__file__).with_name("log_v1.h5"))
    assert run.finished and len(run) == 20 and run.trials["frames"].sum() == run.account["decisions"].used > 0
