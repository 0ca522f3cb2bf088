"""Estimation of directions and powers after counting the sources."""

from math import log
from typing import Annotated

from postselect.numeric.arrays import whole_number
from postselect.options import Kind, Option, Size
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection.names import choose

MAX_SENSORS = 32
MAX_SNAPSHOTS = 10**7
PYTHON_ONLY = "its data and its φ are matrices"

Penalty = Annotated[str, Option(Kind.NUMBER_OR_WORD, "aic or mdl.")]


def source_enumeration(sensors: Size, snapshots: Size, penalty: Penalty) -> Problem:
    """Wax and Kailath's AIC or MDL counts the sources, from the sample covariance's eigenvalues.

    Candidate k, for k = 0 to sensors − 1, has k uncorrelated complex Gaussian sources in white
    noise, with steering vectors exp(jmω) for m = 0 to sensors − 1. Its θ is (ω's, powers, noise
    variance), with the ω's ascending in (−π, π]. φ is the covariance matrix, and x is a sensors ×
    snapshots matrix or a batch of them.

    Args:
        sensors: How many the uniform line array has.
        snapshots: How many independent ones there are; at least `sensors`.
        penalty: "aic" or "mdl".
    """
    from postselect.numeric.candidates.sources import Sources
    from postselect.numeric.events.source_counts import WaxKailath
    from postselect.numeric.events.source_engine import SourceEngine

    sensors = whole_number(sensors, "sensors", least=2, most=MAX_SENSORS)
    snapshots = whole_number(snapshots, "snapshots", most=MAX_SNAPSHOTS)
    if snapshots < sensors:
        raise InputError(
            f"snapshots must be at least sensors = {sensors}, not {snapshots}: with fewer, some "
            "eigenvalues are zero, and the rule takes their logarithms"
        )
    costs = {"aic": 1.0, "mdl": log(snapshots) / 2}
    penalty = choose(penalty, "penalty", costs)
    engine = SourceEngine(WaxKailath(Sources(sensors, snapshots), costs[penalty]))
    settings = {"sensors": sensors, "snapshots": snapshots, "penalty": penalty}
    return ReadyMade(engine, "source_enumeration", settings)
