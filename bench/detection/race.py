"""gradsmith, timed on one planted fault as the peer is."""

import time

from detection.peer import Timing
from gradsmith import _core, _host
from gradsmith._layer import Layer
from planted import Fault


def measure(
    fault: Fault,
    seed: int,
    seconds: float,
    with_reference: bool = True,
    kind: str = "",
    is_guided: bool = True,
) -> Timing:
    """Until a finding of that kind, or else of any. Finding includes probing the layer, and
    reducing includes confirming the finding and writing its repro."""
    start = time.process_time()
    layer = Layer(**fault.arguments(repaired=False, with_reference=with_reference))
    with _host.isolation():
        findings = _core.race(layer, seconds, seed, kind, is_guided)
    spent = time.process_time() - start
    wanted = [each for each in findings if kind in ("", each[0])]
    if not wanted:
        return Timing(None, None, False, 0)
    _, reduce, steps = wanted[0]
    return Timing(spent - sum(triage for _, triage, _ in findings), reduce, True, steps)


def warm_up(fault: Fault) -> None:
    """As the peer does, which leaves out imports and PyTorch's first calls."""
    measure(fault, 0, 0.05)
