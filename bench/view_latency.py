"""What the live view adds to the median latency of the reference workload: `python bench/view_latency.py`.

The conditions take turns in short rounds, so that drift falls on all alike. Running the first twice shows the noise.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import Page, expect

import photonpipe
from photonpipe.pipeline.records import ENDLESS
from photonpipe.sources.source import Source
from photonpipe.stream.spawn import ServerProcess
from photonpipe.view.process import PageProcess

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.browser import chromium

CONDITIONS = "no view", "page open", "page and its server frozen", "no view, again"
ROUNDS = 4
SETTLE_S = 0.3
ROUND_S = 2.0


@contextmanager
def frozen(processes: list[psutil.Process]) -> Iterator[None]:
    with ExitStack() as thaw:
        for process in processes:
            process.suspend()
            thaw.callback(process.resume)
        yield


def latencies_s(
    source: Source, classifier: photonpipe.Classifier, page: Page, condition: str, folder: str
) -> list[float]:
    log, feed = Path(folder, "run.h5"), not condition.startswith("no view") and f"ipc://{folder}/feed"
    with ExitStack() as stack:
        if feed:
            server = stack.enter_context(closing(PageProcess(feed)))
            page.goto(server.url)
        decisions = photonpipe.run(source, classifier, trials=ENDLESS, out=log, overwrite=True, view=feed)
        stack.enter_context(closing(decisions))

        def decide_for(seconds: float) -> int:
            deadline_s = time.monotonic() + seconds
            return next(count for count, _ in enumerate(decisions, 1) if time.monotonic() > deadline_s)

        next(decisions)
        unsettled = 1 + decide_for(SETTLE_S)
        with ExitStack() as freezing:
            if "frozen" in condition:
                tabs = [child for child in psutil.Process().children(True) if "--type=renderer" in str(child.cmdline())]
                freezing.enter_context(frozen([psutil.Process(server.pid), *tabs]))
            decide_for(ROUND_S)
        if feed:
            expect(page.locator("#latest tr")).to_have_count(10)
    page.goto("about:blank")
    return photonpipe.load_run(log).trials["latency_s"][unsettled:].tolist()


def main() -> None:
    rounds: dict[str, list[list[float]]] = {condition: [] for condition in CONDITIONS}
    with ServerProcess("emulator") as server, chromium() as browser, tempfile.TemporaryDirectory() as folder:
        page, classifier = browser.new_page(viewport={"width": 1200, "height": 870}), photonpipe.Classifier("mnist")
        with photonpipe.open(server.endpoint()) as source:
            for turn in range(ROUNDS):
                for condition in CONDITIONS[turn:] + CONDITIONS[:turn]:
                    rounds[condition].append(latencies_s(source, classifier, page, condition, folder))
    pooled = {condition: [time_s for part in parts for time_s in part] for condition, parts in rounds.items()}
    baseline_s = statistics.median(pooled[CONDITIONS[0]] + pooled[CONDITIONS[-1]])
    print("| Condition | Decisions | Median latency | Against no view | Each round's median |\n" + "| --- " * 5 + "|")
    for condition, times_s in pooled.items():
        median_s = statistics.median(times_s)
        each = ", ".join(f"{statistics.median(part) * 1e6:.0f}" for part in rounds[condition])
        print(
            f"| {condition} | {len(times_s):,} | {median_s * 1e6:.1f} us | {median_s / baseline_s - 1:+.1%} | {each} |"
        )


if __name__ == "__main__":
    main()
