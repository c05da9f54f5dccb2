// Asks the server for news, and shows it. Whatever came from a run is set as text, never as markup.

import { drawEvidence, drawHistory, grouped } from "./charts.js";
import { Picture } from "./pictures.js";

const POLL_MS = 200;
const PLAY_MS = 2600;
const FIGURES_MS = 900;
const SILENT_MS = 3000;
const FADE_PER_STATUS = 0.8;
const MAX_HISTORY = 600;
const [NOTHING, UNKNOWN] = [-1, -2];

const element = (id) => document.getElementById(id);
const whole = (value) => grouped(Math.round(value));
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const isWrong = ({ label, truth }) => truth !== UNKNOWN && label !== truth;
const remark = (outcome) => ["truncated", "forced", "gap"].filter((flag) => outcome[flag]).join(", ");

function set(id, text, className = "") {
  const target = element(id);
  if (target.textContent !== text || target.className !== className) {
    Object.assign(target, { textContent: text, className });
  }
}

function duration(seconds) {
  const [scale, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${digits(seconds * scale)} ${unit}`;
}

class RunView {
  constructor(scene) {
    Object.assign(this, { scene, history: [], trace: null, shown: 0 });
    Object.assign(this, { status: null, figured: null, figuresMs: -Infinity });
    const [[height, width], [top, left, rows, columns]] = [scene.shape, scene.roi];
    this.sensor = new Picture(element("sensor"), scene, [0, 0, height, width]);
    this.photons = new Picture(element("trial-photons"), scene, scene.roi);
    const rate = scene.frame_period_s ? ` at ${whole(1 / scene.frame_period_s)} frames/s` : "";
    set("about", `${scene.sensor}, ${height}×${width}${rate} · ${scene.model}`);
    set("region", `region ${rows}×${columns} at ${top},${left}`);
    set("bad", scene.bad_pixel_count ? counted(scene.bad_pixel_count, "bad pixel") : "");
    for (const id of ["trial-note", "trial-count", "verdict"]) set(id, "");
    this.drawTrial();
  }

  name = (index) => (index === UNKNOWN ? "–" : (this.scene.labels[index] ?? "nothing"));

  showStatus(status) {
    this.status = status;
    this.heardMs = performance.now();
    this.sensor.fade(FADE_PER_STATUS);
    this.sensor.add(status.arrived);
    this.sensor.draw();
  }

  showFigures() {
    const { status } = this;
    // Nobody reads figures that change faster, and laying them out is most of the page's work.
    if (status === this.figured || !(status.ended || performance.now() - this.figuresMs > FIGURES_MS)) return;
    const { totals } = status;
    this.figuresMs = performance.now();
    this.figured = status;
    set("trials", whole(totals.trials));
    const notes = [
      this.scene.trials && `of ${whole(this.scene.trials)}`,
      `${digits(totals.trials / status.elapsed_s)} a second`,
      totals.truncated && `${whole(totals.truncated)} truncated`,
    ];
    set("trials-note", notes.filter(Boolean).join(" · "));

    const error = totals.labelled ? (100 * totals.wrong) / totals.labelled : null;
    const target = this.scene.error && 100 * this.scene.error;
    set("error", error === null ? "–" : `${error.toFixed(2)}%`);
    const count = error === null ? "no labels" : `${whole(totals.wrong)} wrong`;
    set("error-note", target ? `${count} · target ${digits(target)}%` : count);

    const [unit, sum] = totals.exposure_ppp ? ["PPP", totals.exposure_ppp] : ["frames", totals.frames];
    const mean = (total) => total / totals.trials;
    const time = totals.exposure_s ? `${duration(mean(totals.exposure_s))} · ` : "";
    set("exposure", totals.trials ? `${digits(mean(sum))} ${unit}` : "–");
    set("exposure-note", totals.trials ? `${time}${whole(mean(totals.photons))} photons` : "");
    set("exposure-unit", unit);

    const latencies = Float64Array.from(status.latencies_s.filter((seconds) => seconds !== null)).sort();
    const quantile = (share) => duration(latencies[Math.floor(share * latencies.length)]);
    set("latency", latencies.length ? quantile(0.5) : "–");
    set("latency-note", latencies.length ? `p99 ${quantile(0.99)} · last ${latencies.length}` : "");
    set("lost", whole(totals.lost_frames), totals.lost_frames ? "bad" : "");
    set("lost-note", `of ${whole(totals.sent_frames)}`);

    element("latest").replaceChildren(...status.latest.toReversed().map((outcome) => this.row(outcome)));
    if (totals.trials) this.history.push({ seconds: status.elapsed_s, error, exposure: mean(sum) });
    if (this.history.length > MAX_HISTORY) this.history = this.history.filter((_, i) => i % 2 === 0);
    const curve = (key) => this.history.filter((at) => at[key] !== null).map((at) => [at.seconds, at[key]]);
    drawHistory(element("error-history"), curve("error"), { unit: "%", target, empty: "No labels" });
    drawHistory(element("exposure-history"), curve("exposure"), {});
  }

  row(outcome) {
    const row = Object.assign(document.createElement("tr"), { className: isWrong(outcome) ? "bad" : "" });
    const { trial, label, truth, frames, photons, confidence } = outcome;
    const cells = [whole(trial), this.name(label), this.name(truth), whole(frames), whole(photons)];
    for (const text of [...cells, `${(100 * confidence).toFixed(1)}%`, remark(outcome)]) {
      Object.assign(row.insertCell(), { textContent: text, title: text });
    }
    return row;
  }

  showTrace(trace) {
    if (trace.number !== this.trace?.number) {
      // A trial that is still going on is slow enough to follow as it is.
      Object.assign(this, { shown: 0, beganMs: trace.outcome ? performance.now() : -Infinity });
      this.photons.fade(0);
    }
    this.trace = trace;
    this.play(true);
  }

  play(changed = false) {
    if (!this.trace?.steps.length) return;
    const { steps, outcome, number } = this.trace;
    const { frames } = steps.at(-1);
    const reached = (frames * (performance.now() - this.beganMs)) / PLAY_MS;
    const before = this.shown;
    while (this.shown < steps.length && steps[this.shown].frames <= Math.max(reached, 1)) {
      this.photons.add(steps[this.shown++].arrived);
    }
    if (this.shown === before && !changed) return;

    const [now, period] = [steps[this.shown - 1], this.scene.frame_period_s];
    const pace = this.beganMs === -Infinity ? ", as it happens" : period ? `, which took ${duration(frames * period)}` : "";
    set("trial-note", `trial ${whole(outcome?.trial ?? number)}${pace}`);
    set("trial-count", now ? `${counted(now.photons, "photon")} in ${counted(now.frames, "frame")}` : "");
    if (outcome && this.shown === steps.length) this.showVerdict(outcome);
    else set("verdict", "Gathering evidence…");
    this.drawTrial();
  }

  showVerdict(outcome) {
    const answer = outcome.label === NOTHING ? "Nothing there" : `Answer: ${this.name(outcome.label)}`;
    const [truth, style] = isWrong(outcome)
      ? [`wrong, it was ${this.name(outcome.truth)}`, "bad"]
      : outcome.truth === UNKNOWN ? ["", "plain"] : ["correct", "good"];
    const sureness = `${(100 * outcome.confidence).toFixed(1)}% sure`;
    set("verdict", [answer, sureness, truth, remark(outcome)].filter(Boolean).join(" · "), style);
  }

  drawTrial() {
    this.photons.draw();
    drawEvidence(element("evidence"), this.trace?.steps, this.shown, this.name);
  }
}

let view = null;
let stamp = 0;

function showState(connected) {
  if (view?.status?.ended) set("state", "Run ended");
  else if (!connected) set("state", "Disconnected");
  else if (!view?.status) set("state", "Waiting for a run");
  else if (performance.now() - view.heardMs > SILENT_MS) set("state", "No frames");
  else set("state", "Live", "live");
}

async function poll() {
  const news = await fetch(`news?${stamp}`, { signal: AbortSignal.timeout(10_000) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(poll, news ? POLL_MS : 5 * POLL_MS);
  if (news) {
    stamp = news.stamp;
    if (news.scene && news.scene.run !== view?.scene.run) view = new RunView(news.scene);
    if (view && news.trace?.run === view.scene.run) view.showTrace(news.trace);
    if (view && news.status?.run === view.scene.run) view.showStatus(news.status);
  }
  // One repaint for each poll: on a small machine the browser takes its time from the run.
  view?.play();
  view?.showFigures();
  showState(news !== null);
}

poll();
addEventListener("resize", () => view?.drawTrial());
