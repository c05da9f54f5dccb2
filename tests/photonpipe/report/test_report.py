import base64
import csv
import json
import re
import shutil
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from support.browser import chromium
from support.storage import random_trials, setup_of, write_log

import photonpipe
from photonpipe.errors import InputError, StorageError
from photonpipe.log import summary
from photonpipe.log.load import Run
from photonpipe.log.rows import to_columns
from photonpipe.log.store import Store
from photonpipe.report import single, style, tables
from photonpipe.report.comparison import comparison_plots
from photonpipe.report.digest import Digest
from photonpipe.report.entries import Entry
from photonpipe.report.export import text_cell
from photonpipe.report.page import write_report
from photonpipe.sweep.file import sweep_image

NAMES = "<img src=x onerror=alert(1)>", "=1+1", "$\\frac{$ 猫\a"
ROWS = random_trials(3000)
REFERENCE = {"trials": 500, "sequential": [[30, 0.05], [90, 0.0]], "fixed": [[30, 0.2], [300, 0.02]]}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("report") / "_<b>é & co.h5", ROWS, setup_of(labels=NAMES))


@pytest.fixture(scope="module")
def reported(log, cli):
    cli("report", log, "--out", "report.html", "--plots", "plots", "--csv", "trials.csv", cwd=log.parent)
    return log.parent


def loaded(rows, labels=("a", "b", "c"), **decider):
    provenance = {"started": "", "versions": {}, "sensor": {}, "settings": {}, "decider": decider}
    return Run("run.h5", labels, provenance, {}, to_columns(rows))


def run_of(*arguments, **decider):
    return Digest.of_run(loaded(*arguments, **decider))


def words_in_plots(page):
    images = (base64.b64decode(image) for image in re.findall(r'base64,([^"]+)"', page.read_text()))
    return [[word.strip("\u200b") for word in ElementTree.fromstring(image).itertext()] for image in images]


def lines_of(plot):
    with style.styled():
        plot.draw_on(axes := Figure().add_subplot())
    return {line.get_label(): line.get_xydata() for line in axes.get_lines()}


def test_a_browser_shows_the_page_with_no_request_and_names_as_text(reported, log):
    with chromium() as browser:
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (reported / "report.html").as_uri())
        page.click("summary")
        shown = page.inner_text("body")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert log.name in shown and NAMES[0] in shown and "猫\\x07" in shown
    ended = ROWS[~ROWS["truncated"]]
    assert f"{np.mean(ended['label'] != ended['truth']):.2%}" in shown and f"{ROWS['frames'].sum():,}" in shown
    assert f"{len(ROWS) - len(ended)} of 3,000 trials ran out of frames" in shown and photonpipe.__version__ in shown


def test_plots_are_saved_and_keep_names_as_text(reported):
    saved = {path.name: Image.open(path).size for path in (reported / "plots").iterdir()}
    assert len(saved) == 6 and saved["error-against-exposure.png"][0] > saved["run-1-confusion.png"][0] > 500
    assert any({"=1+1", "$\\frac{$ 猫\\x07"} <= set(words) for words in words_in_plots(reported / "report.html"))


def test_the_csv_holds_every_trial_exactly(reported, log):
    table = pd.read_csv(reported / "trials.csv")
    pd.testing.assert_frame_equal(table[list(ROWS.dtype.names)], pd.DataFrame(ROWS), rtol=1e-12, atol=0)
    assert table["label_name"].tolist() == [(NAMES[0], "'=1+1", NAMES[2])[label] for label in ROWS["label"]]
    assert set(table["run"]) == {log.name}


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", " =x", "\t=x", "007", "1e5", "3-4", "1/2", "0.10"])
def test_what_a_spreadsheet_would_run_or_rewrite_gets_an_apostrophe(name):
    (cell,) = next(csv.reader([text_cell(name).decode()]))
    assert cell.startswith("'") and cell.replace("'", "") == name


def test_other_names_are_left_alone():
    names = ["7", "10", "0", "T-shirt/top", 'a "b", c', "2027-01.h5", "null", ""]
    assert next(csv.reader([b",".join(map(text_cell, names)).decode()])) == names
    assert text_cell("a;=1") == b'"a;\'=1"'


def test_the_confusion_matrix_is_a_cross_table():
    rows = ROWS.copy()
    rows["truth"][::9], rows["label"][::13] = -2, -1
    known = pd.DataFrame(rows).query("not truncated and truth != -2")
    names, counts = single.confusion(run_of(rows))
    assert names == ["(nothing)", "a", "b", "c"] and not counts[0].any()
    assert np.array_equal(counts[1:], pd.crosstab(known["truth"], known["label"]))


def test_a_long_run_is_sampled_but_its_counts_and_extremes_stay_exact(monkeypatch):
    monkeypatch.setattr(summary, "SAMPLE_TRIALS", 500)
    rows = np.sort(random_trials(20_000), order="frames")
    run, ended = run_of(rows), pd.DataFrame(rows).query("not truncated")
    assert len(run.sample["frames"]) <= 500
    assert np.median(run.sample["frames"]) == pytest.approx(ended["frames"].median(), rel=0.1)
    assert np.array_equal(single.confusion(run)[1], pd.crosstab(ended["truth"], ended["label"]))
    assert run.slowest_s["link_s"] == ended["link_s"].max() and run.account == loaded(rows).account
    first = ended.query("truth == 0")
    cells = f"{len(first):,}", f"{first['exposure_ppp'].mean():.3g}", f"{(first['label'] != 0).mean():.2%}"
    assert "</td><td>".join(["a", *cells]) in tables.classes_table(run)


def test_a_run_that_goes_on_exports_the_trials_that_were_plotted(log, tmp_path):
    run = Digest.of_file(path := shutil.copy(log, tmp_path))
    with closing(Store(Path(path))) as store:
        store.append("trials", ROWS[:5])
    assert sum(len(page["trial"]) for page in run.pages()) == run.summary.trials == len(ROWS)


def test_many_classes_are_pooled():
    run = run_of(random_trials(20_000, classes=5000), tuple(map(str, range(5000))))
    names, counts = single.confusion(run)
    assert len(names) == single.MATRIX_CLASSES and counts.sum() == run.summary.labelled
    assert tables.classes_table(run).count("<tr>") == 1 + tables.TABLE_CLASSES


def test_honest_confidence_lies_on_the_diagonal_and_a_boast_does_not():
    rows = random_trials(200_000)
    stated, errors, trials = single.reliability(run_of(rows))
    assert (abs(errors - stated * trials) < 4 * np.sqrt(stated * trials) + 1).all()
    rows["confidence"] **= 0.5
    stated, errors, trials = single.reliability(run_of(rows))
    assert errors[-1] / trials[-1] > 1.7 * stated[-1]


def test_one_run_shows_the_models_curves_until_a_fixed_exposure_is_measured():
    run = run_of(ROWS, error=0.05, clock="photons", reference=REFERENCE)
    (plot,) = comparison_plots([Entry("a", run)])
    lines = lines_of(plot)
    np.testing.assert_allclose(lines["fixed exposure, held out"], REFERENCE["fixed"])
    assert lines["sequential: a"].tolist() == [[run.summary.mean_photons, run.summary.error]]
    assert "not measured here" in plot.caption

    fixed = run_of(random_trials(100), exposure_frames=9, clock="photons", reference=REFERENCE)
    lines = lines_of(comparison_plots([Entry("a", run), Entry("b", fixed)])[0])
    assert set(lines) == {"sequential: a", "fixed exposure: b"}
    assert lines["fixed exposure: b"].tolist() == [[fixed.summary.mean_exposure_ppp, fixed.summary.error]]


def test_only_runs_under_the_same_conditions_are_joined():
    runs = {name: run_of(ROWS, model=model) for name, model in {"a": "x", "b": "x", "c": "y"}.items()}
    lines = lines_of(comparison_plots([Entry(name, run) for name, run in runs.items()])[0])
    assert {name: len(points) for name, points in lines.items()} == {"sequential: a, b": 2, "sequential: c": 1}


def test_a_run_without_labels_says_what_it_can(tmp_path):
    write_report([write_log(tmp_path / "run.h5", random_trials(50, labelled=False))], page := tmp_path / "r.html")
    assert re.findall('alt="([^"]+)"', page.read_text()) == ["Stopping times", "Stated confidence", "Latency by stage"]
    assert "has no labels" in page.read_text() and "By answer" in page.read_text()


def test_a_sweep_is_drawn_along_each_axis(tmp_path, log):
    fixed = shutil.copy(log, tmp_path / "fixed.h5")
    with h5py.File(fixed, "r+") as file:
        file.attrs["decider"] = json.dumps({"exposure_frames": 100})
    goals = [(0.01, None, log), (0.02, None, log), (None, 100, fixed), (None, 200, fixed)]
    points = [
        ({"dark_rate_hz": rate, "error": error, "exposure_frames": exposure}, path)
        for rate in (0, 1, 10, 100)
        for error, exposure, path in goals
    ]
    (sweep := tmp_path / "sweep.h5").write_bytes(sweep_image(list(points[0][0]), points))
    write_report([sweep], page := tmp_path / "r.html", csv=tmp_path / "t.csv", plots=tmp_path, plot_format="svg")
    curves, errors, exposures = words_in_plots(page)
    assert {"sequential: dark_rate_hz=10", "fixed exposure: dark_rate_hz=10"} <= set(curves)
    assert {"Error against dark_rate_hz", "error=0.02", "exposure_frames=100"} <= set(errors)
    assert "Exposure against dark_rate_hz" in exposures and len(list(tmp_path.glob("*.svg"))) == 3
    assert pd.read_csv(tmp_path / "t.csv")["run"].value_counts().tolist() == [len(ROWS)] * 16


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        {"label": 0, "truth": 0, "confidence": 1.0, "frames": 1, "exposure_ppp": np.nan, "exposure_s": np.nan},
        {"label": 0, "truth": 7, "confidence": 0.0, "frames": 0, "exposure_ppp": 0, "photons": 0, "latency_s": np.nan},
    ],
)
def test_runs_with_no_spread_still_plot(change):
    rows = random_trials(3)
    for name, value in change.items():
        rows[name] = value
    assert loaded(rows, error=0.01).plot()._repr_png_().startswith(b"\x89PNG")


def test_a_run_with_no_decision_has_a_page_and_no_plot(tmp_path):
    rows = random_trials(2)
    rows["truncated"] = True
    logs = [write_log(tmp_path / f"{count}.h5", rows[:count]) for count in (0, 2)]
    write_report(logs, page := tmp_path / "r.html", csv=tmp_path / "t.csv")
    assert "<img" not in page.read_text() and len(pd.read_csv(tmp_path / "t.csv")) == 2
    with pytest.raises(InputError, match="nothing to plot"):
        loaded(rows).plot()


def test_nothing_is_overwritten_unasked(reported, log, tmp_path):
    new = tmp_path / "new.html"
    for options in {"csv": reported / "trials.csv"}, {"plots": reported / "plots"}:
        with pytest.raises(StorageError, match="exists already"):
            write_report([log], new, **options)
    with pytest.raises(InputError, match="already one of the report's files"):
        write_report([log], new, csv=log, overwrite=True)
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([log], log, overwrite=True)
    assert not new.exists() and len(photonpipe.load_run(log)) == len(ROWS)


def test_a_file_that_is_no_log_gives_one_line(cli, tmp_path):
    (tmp_path / "notes.h5").write_text("notes")
    done = cli("report", "notes.h5", "--out", "r.html", cwd=tmp_path, check=False)
    assert done.returncode == 1 and re.fullmatch(r"photonpipe: notes\.h5: .*HDF5.*\n", done.stderr)
