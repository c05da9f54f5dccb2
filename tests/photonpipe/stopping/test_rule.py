import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

from photonpipe.errors import InputError
from photonpipe.stopping.rule import make_rule, posterior, threshold_at, weigh


@given(st.integers(0, 2**32), st.integers(2, 6), st.booleans())
def test_the_answer_has_the_least_expected_cost(seed, classes, equal_costs):
    rng = np.random.default_rng(seed)
    scores, priors = rng.normal(0, 2, classes), rng.uniform(1, 9, classes)
    costs = (1 if equal_costs else rng.uniform(1, 3, (classes, classes))) * (1 - np.eye(classes))
    chances = softmax(scores + np.log(priors))
    risks = chances @ costs / costs[costs > 0].mean()
    rule = make_rule(classes, priors, None if equal_costs else costs)
    answer, log_odds = weigh(rule, scores)
    assert answer == risks.argmin()
    assert log_odds == pytest.approx(logit(1 - risks.min()))
    assert posterior(rule, scores, answer) == pytest.approx(chances[answer])


def test_overwhelming_and_impossible_evidence_give_no_nan():
    assert weigh(make_rule(2), np.array([0.0, 5000.0])) == (1, 5000.0)
    assert weigh(make_rule(2, [1, 0]), np.array([0.0, 5.0])) == (0, np.inf)
    assert weigh(make_rule(2), np.full(2, -np.inf))[1] == -np.inf
    assert posterior(make_rule(2), np.full(2, -np.inf), 0) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"priors": [1, 2, 3]},
        {"priors": [0, 0]},
        {"priors": [-1, 2]},
        {"priors": [np.nan, 1]},
        {"priors": ["a", "b"]},
        {"costs": [[0, 1]]},
        {"costs": [[0, 0], [0, 0]]},
        {"costs": [[1, 0], [0, 1]]},
    ],
)
def test_senseless_priors_and_costs_are_refused(options):
    with pytest.raises(InputError):
        make_rule(2, **options)


def test_thresholds_are_linear_in_log_exposure():
    knots, odds = np.log([1.0, 10, 100]), np.array([8.0, 4, 1])
    for exposure in 0.5, 1, 3, 10, 55, 1000:
        assert threshold_at(knots, odds, exposure) == pytest.approx(np.interp(np.log(exposure), knots, odds))
