"""The probabilities of an energy test that sees x + ω, where Cov ω = scale²·Cov x."""

from dataclasses import replace

import sympy as sp

from postselect.symbolic.matrices.trees import nodes, replaced
from postselect.symbolic.selection.rules import Rule
from postselect.symbolic.special import Ncx2LogCdf, Ncx2LogSf

scale = sp.Symbol("scale", positive=True)


def soften(log_probability: sp.Expr) -> sp.Expr:
    """The statistic over 1 + scale² is χ², and its noncentrality shrinks likewise."""
    tails = [node for node in nodes(log_probability) if isinstance(node, Ncx2LogCdf | Ncx2LogSf)]
    spread = 1 + scale**2
    wide = {t: t.func(t.args[0] / spread, t.args[1], t.args[2] / spread) for t in tails}
    return replaced(log_probability, wide)


def softened(rule: Rule) -> Rule:
    probability, minimum = rule.log_probability, rule.log_minimum
    assert probability is not None and minimum is not None
    return replace(
        rule,
        log_probability=lambda k, model: soften(probability(k, model)),
        log_minimum=lambda k: soften(minimum(k)),
    )
