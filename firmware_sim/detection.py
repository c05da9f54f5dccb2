"""From arrivals to detections: the jot's threshold, crosstalk, afterpulsing, dead time and multi-bit sums."""

from typing import NamedTuple

import numpy as np

from photonpipe.kernels import I64, U8, U16, U32, Bools, lean_kernel

from .arrivals import Line, arrive, is_empty
from .generator import CERTAIN, draw

_BACKGROUND, _SCENE, _READ_NOISE, _THRESHOLD, _ECHOES = range(5)


class Physics(NamedTuple):
    """A pixel array in fixed point. Chances are out of `CERTAIN`."""

    width: int
    channels: int
    subframes: int
    dead_subframes: int
    crosstalk: int
    afterpulsing: int
    pass_chance: I64
    """For a jot, the chance that each charge passes the threshold. Otherwise empty."""
    false_ones: Line


class Workspace(NamedTuple):
    gaps: I64
    charge: U8
    struck: U32
    """The pixels with charge in this subframe, primaries first."""
    trapped: U32
    """The pixels that will afterpulse in the next subframe."""
    trapped_count: I64
    blind_until: I64
    sums: U16
    offsets: U32
    pixels: U32
    counts: U16


@lean_kernel
def _threshold(pass_chance: I64, key: int, charge: U8, struck: U32, count: int) -> int:
    passed = 0
    for index in range(count):
        pixel = struck[index]
        passes = draw(key, pixel) % CERTAIN < pass_chance[charge[pixel]]
        charge[pixel] = passes
        struck[passed] = pixel
        passed += passes
    return passed


@lean_kernel
def _strike(pixel: int, charge: U8, struck: U32, count: int) -> int:
    struck[count] = pixel
    is_new = charge[pixel] == 0
    charge[pixel] = 1
    return int(count + is_new)


@lean_kernel
def _neighbour(pixel: int, side: int, width: int, channels: int, pixel_count: int) -> int:
    """The pixel above, below, left or right for `side` 0 to 3, or `pixel` itself at an edge."""
    if side < 2:
        other = pixel + (2 * side - 1) * width * channels
        return other if 0 <= other < pixel_count else pixel
    step = 2 * side - 5
    return pixel + step * channels if 0 <= pixel // channels % width + step < width else pixel


@lean_kernel
def _any_echo(pixels: U32, key: int, crosstalk: int, afterpulsing: int) -> bool:
    """Echoes are rare, and this test for them vectorises."""
    echoes = 0
    for index in range(len(pixels)):
        bits = draw(key, pixels[index])
        echoes += (bits % CERTAIN < crosstalk) | (bits >> 33 < afterpulsing)
    return echoes > 0


@lean_kernel
def _echo(physics: Physics, key: int, work: Workspace, primaries: int) -> int:
    """Add the last subframe's afterpulses and this one's crosstalk. Returns how many pixels are then struck."""
    count = primaries
    for index in range(work.trapped_count[0]):
        count = _strike(work.trapped[index], work.charge, work.struck, count)
    trapped = 0
    for start in range(0, primaries, 64):
        batch = work.struck[start : min(start + 64, primaries)]
        if not _any_echo(batch, key, physics.crosstalk, physics.afterpulsing):
            continue
        for index in range(len(batch)):
            pixel = batch[index]
            bits = draw(key, pixel)
            if bits % CERTAIN < physics.crosstalk:
                other = _neighbour(pixel, bits >> 30 & 3, physics.width, physics.channels, len(work.charge))
                count = _strike(other, work.charge, work.struck, count)
            if bits >> 33 < physics.afterpulsing:
                work.trapped[trapped] = pixel
                trapped += 1
    work.trapped_count[0] = trapped
    return count


@lean_kernel
def _read_out(physics: Physics, enabled: Bools, subframe: int, work: Workspace, count: int, events: int) -> int:
    """Clear the struck pixels, and add those that are seen to the frame. Returns the events so far."""
    for index in range(count):
        pixel = work.struck[index]
        work.charge[pixel] = 0
        work.pixels[np.uint64(events)] = pixel
        seen = enabled[pixel]
        if physics.dead_subframes:
            seen &= work.blind_until[pixel] <= subframe
        if physics.subframes == 1:
            events += seen
        elif seen:
            events += work.sums[pixel] == 0
            work.sums[pixel] += 1
    return events


@lean_kernel
def expose(
    physics: Physics,
    background: Line,
    scene: Line,
    scene_pixels: U32,
    enabled: Bools,
    trial_key: int,
    origin: int,
    first: int,
    resumes: bool,
    frames: int,
    max_events: int,
    work: Workspace,
) -> int:
    """Put frames from `first` on in `work`, until there are `frames` or `max_events`. Returns how many there are.

    A subframe depends on only a few before it, none earlier than frame `origin`. Unless this call `resumes` where the
    last one ended, those are run unread. So any frame can be made without the ones that nobody wants.
    """
    gaps, charge, struck = work.gaps, work.charge, work.struck
    has_echoes = physics.crosstalk > 0 or physics.afterpulsing > 0
    memory = 0 if resumes else max(physics.dead_subframes, int(physics.afterpulsing > 0))
    if not resumes:
        work.blind_until[:] = 0
        work.trapped_count[0] = 0
    start = first * physics.subframes
    done, summed, events = 0, 0, 0
    for subframe in range(max(start - memory, origin * physics.subframes), start + frames * physics.subframes):
        key, primaries = draw(trial_key, subframe), 0
        if not is_empty(background, draw(key, _BACKGROUND)):
            primaries = arrive(background, None, draw(key, _BACKGROUND), gaps, charge, struck, primaries)
        if not is_empty(scene, draw(key, _SCENE)):
            primaries = arrive(scene, scene_pixels, draw(key, _SCENE), gaps, charge, struck, primaries)
        if len(physics.pass_chance):
            primaries = _threshold(physics.pass_chance, draw(key, _THRESHOLD), charge, struck, primaries)
            primaries = arrive(physics.false_ones, None, draw(key, _READ_NOISE), gaps, charge, struck, primaries)
        count = primaries
        if has_echoes:
            count = _echo(physics, draw(key, _ECHOES), work, primaries)
        if subframe >= start:
            events = _read_out(physics, enabled, subframe, work, count, events)
            summed += 1
        else:
            for index in range(count):
                charge[struck[index]] = 0
        for index in range(primaries if physics.dead_subframes else 0):
            work.blind_until[struck[index]] = subframe + 1 + physics.dead_subframes
        if summed == physics.subframes:
            for event in range(work.offsets[done], events if summed > 1 else 0):
                work.counts[event] = work.sums[work.pixels[event]]
                work.sums[work.pixels[event]] = 0
            done, summed = done + 1, 0
            work.offsets[done] = events
            if events >= max_events:
                break
    return done
