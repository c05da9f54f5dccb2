"""The emulator in plain Python, from docs/emulator-specification.md. It imports nothing of the product."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate, count, product
from types import SimpleNamespace

DEFAULTS = {
    **dict.fromkeys(["seed", "chip_seed", "first_trial", "blank_frames", "blank_jitter_frames", "absent_share"], 0),
    **dict.fromkeys(["gain_spread", "dark_rate_hz", "dark_spread", "hot_share", "dead_share"], 0),
    **dict.fromkeys(["crosstalk", "afterpulsing", "dead_time_s", "read_noise"], 0),
    **dict.fromkeys(["detection_probability", "fill_factor", "bit_depth", "place_step"], 1),
    **dict.fromkeys(["exposure_s", "region", "show_frames"]),
    **{"ppp_per_frame": 0.0025, "dark_share": 0.03, "hot_factor": 100, "threshold": 0.5, "frame_period_s": 1e-5},
    **{"place": "centre", "trigger": "decision"},
}
TABLE = [round(2**36 * math.log(2048 / (1024 + k))) for k in range(1025)]


def draw(key, *counters):
    for n in counters:
        z = (key + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        key = (z ^ z >> 31) >> 1
    return key


def exponential(x):
    m, h = x | 1, 0
    while m < 2**62:
        m, h = 2 * m, h + 1
    k, f = (m >> 52) % 1024, (m >> 26) % 2**26
    return h * TABLE[0] + TABLE[k] - ((TABLE[k] - TABLE[k + 1]) * f >> 26)


def chance(probability):
    return round(probability * 2**30)


def bell(x):
    return (x % 2**21 + (x >> 21) % 2**21 + (x >> 42) + 1.5) / 2**20 - 3


def arrivals(rates, key):
    totals, position = list(accumulate(rates)), 0
    for b in count():
        position += exponential(draw(key, b))
        if position >= totals[-1]:
            return
        yield bisect_right(totals, position)


class Model:
    """`scenes` is nested lists, (N, H, W, C), of 0 to 255. `height`, `width` and `scale` must be given."""

    def __init__(self, scenes, **options):
        o = self.o = SimpleNamespace(**DEFAULTS | options)
        self.scenes, self.channels = scenes, len(scenes[0][0][0])
        top, left, rows, columns = o.region or (0, 0, o.height, o.width)
        self.places = list(product(range(top, top + rows), range(left, left + columns), range(self.channels)))
        self.index = {place: p for p, place in enumerate(self.places)}
        self.subframes = 2**o.bit_depth - 1
        period_ns, exposure_ns = round(o.frame_period_s * 1e9), round((o.exposure_s or o.frame_period_s) * 1e9)
        self.dead_subframes = round(o.dead_time_s * 1e9) * self.subframes // period_ns
        self.dead, self.black, self.white = [], [], []
        for row, column, channel in self.places:
            d = [draw(o.chip_seed, 2, j, (row * o.width + column) * self.channels + channel) for j in range(4)]
            dead = d[1] % 2**30 < chance(o.dead_share)
            gain = max(0, 1 + o.gain_spread * bell(d[2]))
            dark_hz = o.dark_rate_hz * max(0, 1 + o.dark_spread * bell(d[3]))
            if d[0] % 2**30 < chance(o.hot_share):
                dark_hz *= o.hot_factor
            light = o.ppp_per_frame * o.detection_probability * o.fill_factor * (exposure_ns / period_ns) * gain
            self.dead.append(dead)
            self.black.append(0 if dead else self.fixed(light * o.dark_share + dark_hz * (exposure_ns / 1e9)))
            self.white.append(0 if dead else self.fixed(light * (1 - o.dark_share)))

    def fixed(self, x):
        return round(min(x / self.subframes, 32) * 2**36)

    def showing(self, n):
        """The blank's length, and the scene rates."""
        o = self.o
        n += o.first_trial
        s, scene = [draw(o.seed, 1, n, j) for j in range(4)], self.scenes[n % len(self.scenes)]
        spare = o.height - len(scene) * o.scale, o.width - len(scene[0]) * o.scale
        top, left = spare[0] // 2, spare[1] // 2
        if o.place == "random":
            top, left = (s[1 + axis] % (spare[axis] // o.place_step + 1) * o.place_step for axis in (0, 1))
        rates = [0] * len(self.places)
        for p, (row, column, channel) in enumerate(self.places):
            y, x = (row - top) // o.scale, (column - left) // o.scale
            if s[0] >= o.absent_share * 2**63 and 0 <= y < len(scene) and 0 <= x < len(scene[0]):
                rates[p] = scene[y][x][channel] * self.white[p] // 255
        return o.blank_frames + s[3] % (o.blank_jitter_frames + 1), rates

    def spans(self, trial):
        nothing = [0] * len(self.places)
        for n in count() if self.o.trigger == "none" else [trial]:
            blank, rates = self.showing(n)
            yield blank, nothing
            yield self.o.show_frames or 2**62, rates
        yield 2**62, nothing

    def stays_below(self, charge):
        margin = self.o.threshold - charge
        if abs(margin) >= 8 * self.o.read_noise:
            return float(margin > 0)
        return math.erfc(-margin / self.o.read_noise / math.sqrt(2)) / 2

    def primaries(self, keys, rates):
        charges = Counter([*arrivals(self.black, keys[0]), *arrivals(rates, keys[1])])
        if not (self.o.read_noise or self.o.threshold > 1):
            return set(charges)
        q = self.stays_below
        passed = {p for p, c in charges.items() if draw(keys[3], p) % 2**30 < chance(1 - q(min(c, 63)) / q(0))}
        return passed | set(arrivals([round(-(2**36) * math.log(q(0)))] * len(rates), keys[2]))

    def frames(self, trial):
        """Each frame of a trial, as a list of counts."""
        o, subframes = self.o, count()
        for length, rates in self.spans(trial):
            afterpulses, last_primary = set(), {}
            for _ in range(length):
                frame = [0] * len(rates)
                for _ in range(self.subframes):
                    u = next(subframes)
                    keys = [draw(o.seed, 0, o.first_trial + trial, u, j) for j in range(5)]
                    primaries = self.primaries(keys, rates)
                    fired, afterpulses = primaries | afterpulses, set()
                    for p in primaries:
                        e, (row, column, channel) = draw(keys[4], p), self.places[p]
                        if e % 2**30 < chance(o.crosstalk):
                            down, right = [(-1, 0), (1, 0), (0, -1), (0, 1)][(e >> 30) % 4]
                            fired.add(self.index.get((row + down, column + right, channel), p))
                        if e >> 33 < chance(o.afterpulsing):
                            afterpulses.add(p)
                    for p in fired:
                        frame[p] += not self.dead[p] and u - last_primary.get(p, -math.inf) > self.dead_subframes
                    last_primary |= dict.fromkeys(primaries, u)
                yield frame
