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
for Lepski's rule. The estimators, pseudo-true vectors and information matrices hold as printed, as
does every formula of Section VII. There are six findings: two theorems need a condition, there are
three slips, and there is one caveat. We may have misread the authors' intent; where a statement
fails, a form that holds is offered beside it.

- `does not generalise` is no fault of the source. The authors report what their simulations showed,
  and we tried it for other φ. The two such entries on Lepski's rule are shortcuts that its source
  warns against.
- `definition` is not a numerical check. It only names the part of the toolkit that implements it.
- `agrees` means that the statement held on the problems named: evidence, and not a proof."""
