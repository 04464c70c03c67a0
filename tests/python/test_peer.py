"""The Hypothesis state machine that gradsmith is compared with."""

import time

import pytest

from detection import peer
from planted import FAULTS

# Each fault with the most rules that a shrunk example needs.
EXAMPLES = {"ZerosForUnusedBranch": 2, "WritesGradientIntoInput": 2, "OutputOnContext": 1}


@pytest.mark.parametrize("name", EXAMPLES)
def test_fault_is_found_and_shrunk(name):
    timing = peer.measure(FAULTS[name], seed=1, find_limit=20, reduce_limit=20)
    assert timing.message.startswith(FAULTS[name].kind)
    assert timing.find > 0 and timing.reduce > 0
    assert timing.is_reduced
    assert 1 <= timing.steps <= EXAMPLES[name]


@pytest.mark.parametrize("name", EXAMPLES)
def test_repaired_twin_passes_until_the_limit(name):
    start = time.process_time()
    timing = peer.measure(FAULTS[name], seed=1, find_limit=0.5, reduce_limit=20, repaired=True)
    assert timing == peer.Timing(find=None, reduce=None, is_reduced=False, steps=0)
    assert 0.5 <= time.process_time() - start < 5


def test_shrinking_stops_at_its_limit():
    timing = peer.measure(FAULTS["WritesGradientIntoInput"], seed=1, find_limit=20, reduce_limit=0)
    assert timing.find > 0 and timing.reduce < 1
    assert not timing.is_reduced
    assert timing.steps >= 2
