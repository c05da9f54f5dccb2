// The evidence chart and the running curves, drawn on canvases.

// The browser often shares its cores with the run, so colours and formats are looked up once.
const colours = {};
export const colour = (name) => (colours[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`));
export const grouped = new Intl.NumberFormat("en").format;

// A cleared context whose units are CSS pixels.
export function sheet(canvas) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  const [columns, rows] = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== columns || canvas.height !== rows) [canvas.width, canvas.height] = [columns, rows];
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  return { pen, width, height };
}

function stroke(pen, points, name, { width = 1, dash = [], alpha = 1 } = {}) {
  Object.assign(pen, { strokeStyle: colour(name), lineWidth: width, globalAlpha: alpha });
  pen.setLineDash(dash);
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
  pen.globalAlpha = 1;
}

function write(pen, text, x, y, align, name = "quiet") {
  Object.assign(pen, { textAlign: align, fillStyle: colour(name) });
  pen.fillText(text, x, y);
}

// Round values from 0 to `top`, about `count` of them.
function ticks(top, count) {
  const decade = 10 ** Math.floor(Math.log10(top / count));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= top / count);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => +(i * step).toPrecision(6));
}

// JSON has no infinities: a null is a class that is ruled out.
function logOdds(logPosterior) {
  if (logPosterior === null) return -Infinity;
  return logPosterior - Math.log(Math.max(-Math.expm1(logPosterior), 1e-30));
}

const percent = (p) => `${(100 * p).toFixed(2)}%`;

// Each class's log odds over the first `shown` steps, with bars for the leading ones on the right.
export function drawEvidence(canvas, steps, shown, nameOf) {
  const { pen, width, height } = sheet(canvas);
  if (!shown) return;
  const [left, right, top, bottom] = [48, width - Math.min(230, width * 0.36), 8, height - 22];
  const [last, now] = [steps.at(-1), steps[shown - 1]];
  const low = Math.min(-5, logOdds(steps[0].log_posteriors[0]) - 2);
  const high = Math.min(30, Math.max(6, last.threshold ?? 0, logOdds(last.log_posteriors[0]))) + 1.5;
  const x = (frames) => left + ((right - left) * frames) / (last.frames * 1.02 || 1);
  const y = (odds) => bottom - ((bottom - top) * (Math.min(Math.max(odds, low - 9), high + 9) - low)) / (high - low);

  for (const p of [0.01, 0.1, 0.5, 0.9, 0.99, 0.999]) {
    const level = Math.log(p / (1 - p));
    if (level > high || (high > 15 && (p === 0.1 || p === 0.9))) continue;
    stroke(pen, [[left, y(level)], [right, y(level)]], "rule");
    write(pen, `${+(100 * p).toFixed(1)}%`, left - 6, y(level), "right");
  }
  for (const frames of ticks(Math.max(last.frames, 1), (right - left) / 70).filter(Number.isInteger)) {
    write(pen, frames ? grouped(frames) : "0 frames", x(frames), height - 8, frames ? "center" : "left");
  }

  const curves = new Map();
  for (const step of steps.slice(0, shown)) {
    step.classes.forEach((index, rank) => {
      if (!curves.has(index)) curves.set(index, []);
      curves.get(index).push([x(step.frames), y(logOdds(step.log_posteriors[rank]))]);
    });
  }
  pen.save();
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  for (const curve of curves.values()) stroke(pen, curve, "quiet", { alpha: 0.5 });
  const threshold = steps.map((step) => [x(step.frames), y(step.threshold ?? Infinity)]);
  threshold.unshift([left, threshold[0][1]]);
  stroke(pen, threshold, "threshold", { width: 1.5, dash: [6, 4] });
  const leader = curves.get(now.classes[0]);
  stroke(pen, leader, "leader", { width: 2.5 });
  pen.fillStyle = colour("leader");
  pen.beginPath();
  pen.arc(...leader.at(-1), 4.5, 0, 2 * Math.PI);
  pen.fill();
  pen.restore();
  const [labelX, labelY] = threshold[Math.floor(threshold.length * 0.7)];
  write(pen, "threshold", labelX, Math.min(Math.max(labelY + 13, top + 6), bottom - 6), "right", "threshold");

  const [barLeft, barWidth] = [right + 16, width - right - 16];
  now.classes.slice(0, 10).forEach((index, rank) => {
    const [p, row] = [Math.exp(now.log_posteriors[rank] ?? -Infinity), top + 23 * rank];
    Object.assign(pen, { fillStyle: colour(rank ? "quiet" : "leader"), globalAlpha: 0.1 });
    pen.fillRect(barLeft, row, barWidth, 20);
    pen.globalAlpha = 0.4;
    pen.fillRect(barLeft, row, barWidth * p, 20);
    pen.globalAlpha = 1;
    const [name, room] = [nameOf(index), Math.max(3, Math.floor((barWidth - 64) / 7.5))];
    const ink = rank ? "quiet" : "text";
    write(pen, name.length > room ? `${name.slice(0, room - 1)}…` : name, barLeft + 7, row + 11, "left", ink);
    write(pen, percent(p), width - 6, row + 11, "right", ink);
  });
}

// Points are [seconds, value]. `target` is drawn as a dashed line.
export function drawHistory(canvas, points, { unit = "", target = null, empty = "" }) {
  const { pen, width, height } = sheet(canvas);
  if (!points.length) return write(pen, empty, width / 2, height / 2, "center");
  const [left, top, bottom] = [44, 8, height - 20];
  const high = 1.25 * Math.max(target ?? 0, ...points.map(([, value]) => value)) || 1;
  const end = Math.max(points.at(-1)[0], 1);
  const x = (seconds) => left + ((width - 14 - left) * seconds) / end;
  const y = (value) => bottom - ((bottom - top) * value) / high;
  for (const value of ticks(high, 4)) {
    stroke(pen, [[left, y(value)], [x(end), y(value)]], "rule");
    write(pen, grouped(value) + unit, left - 6, y(value), "right");
  }
  for (const seconds of ticks(end, 5)) write(pen, `${seconds} s`, x(seconds), height - 7, "center");
  if (target) stroke(pen, [[left, y(target)], [x(end), y(target)]], "threshold", { width: 1.5, dash: [6, 4] });
  stroke(pen, points.map(([seconds, value]) => [x(seconds), y(value)]), "leader", { width: 2 });
}
