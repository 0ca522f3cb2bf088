"""The whole audit, in the order of the paper."""

from typing import Any

from postselect.audit import bounds, detection, estimators, framework, lepski, simulation

PARTS = (framework, estimators, bounds, detection, simulation, lepski)
CLAIMS = [claim for part in PARTS for claim in part.CLAIMS]
# Ample, so that no verdict depends on the speed of the machine.
OPTIONS: dict[str, Any] = {"seconds": 120}

TITLE = "Audit of the paper"
PREFACE = """\
This is the output of `postselect verify` on Harel and Routtenberg, "Non-Bayesian
Post-Model-Selection Estimation as Estimation Under Model Misspecification", and on the argument
for Lepski's rule. Each verdict is computed, and is on the statement as printed. We may have
misread the authors' intent; where a statement fails, a form that holds is offered beside it.
A general statement that `agrees` was tried on the problems named: evidence, and not a proof.

The estimators, pseudo-true vectors and information matrices hold as printed, as does every formula
of Section VII. The comments are of three kinds. The bounds (6), (57), (63) and (65) need stronger
conditions than are stated. (79) and three sentences have slips that change no result. And what
Section VII-D observes in its figures is not true of every φ. The two refuted entries on Lepski's
rule are shortcuts that its source itself warns against."""
