"""A model's metadata, mangled: each is refused with a `ModelError`, or gives a test that runs."""

import json
import random

import msgspec
import numpy as np

from photonpipe.errors import ModelError
from photonpipe.model.metadata import Confirmation, parse_metadata
from photonpipe.stopping.rule import make_rule
from photonpipe.stopping.sequential import CONFIRM, GO_ON, STOP, after_fast, make_test, restart, take_look

from . import graphs
from .mangling import mangle

_VALUES = [None, True, 0, 1, -1, 2, 1e-320, 1e12, 1e308, 1 << 70, "", "ppp", [], [[]], {}, [1], [2, 1], [0.5] * 1001]


def _change_a_value(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(_VALUES)
    changed = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del changed[key]
    else:
        changed[key] = _change_a_value(value[key], chance)
    return changed


def fuzz(inputs, seed):
    chance, accepted = random.Random(seed), 0
    confirmation = Confirmation(margin=1, min_wait=3, growth=1.5, max_wait=20)
    good = msgspec.json.encode(graphs.metadata(confirmation=confirmation, looks=(4.0, 9.0), fixed=((1.0, 0.5),)))
    for index in range(inputs):
        text = mangle(good, chance) if index % 2 else json.dumps(_change_a_value(json.loads(good), chance))
        try:
            metadata = parse_metadata(text, "model")
        except ModelError:
            continue
        rule = make_rule(len(metadata.labels), has_nothing=metadata.has_nothing)
        test = make_test(metadata, rule, metadata.family[-1])
        restart(test)
        take_look(test, 10.0)
        assert after_fast(test, np.zeros(len(rule.log_priors)), 10.0, False) in (GO_ON, CONFIRM, STOP)
        accepted += 1
    return accepted
