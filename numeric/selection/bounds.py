"""The PS-MCRB (63), and each candidate's part in it, under any interpretation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from postselect.numeric.arrays import Array, exp, is_exact, to_mpmath, working_digits
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.numeric.routes import SAMPLING, BarelyReached, Effort, Route
from postselect.numeric.selection.fits import PARTS, region_parts
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.results import RegionBound
from postselect.numeric.selection.selector import Event, Parametrised, Parts, Selector
from postselect.numeric.selection.totals import Sums, sum_63
from postselect.numeric.selection.truth import Truth
from postselect.numeric.selection.weights import Weights, members, resolved, truths
from postselect.symbolic.errors import ConvergenceError, DerivationError

UNDERFLOW = -745.0
MAY_OMIT = 1e-4
"""A region less likely than this may be left out, with a note, if it cannot be resolved."""
SHARE_ERROR = 0.2
"""The relative standard error that a support's probability may have, to weigh its signs."""


class NoPseudoTrue(ConvergenceError):
    """One candidate has no bound. The others may."""


def _events(selector: Selector, keys: Array, truth: Truth) -> Iterator[tuple[Array, Event]]:
    return selector.events(keys, np.broadcast_to(truth.phi, (len(keys), len(truth.phi))))


def _no_pseudo_true(key: Array, interpretation: str) -> NoPseudoTrue:
    return NoPseudoTrue(
        f"candidate {key.astype(int)} has no unique pseudo-true vector under the {interpretation} "
        "interpretation, or it lies too far in a tail for the search to reach"
    )


def resolved_parts(
    selector: Selector, event: Event, truth: Truth, interpretation: str
) -> tuple[Parts, Route, Array]:
    """`region_parts`, with more digits where the moments would lose them."""
    if not (extra := event.extra_digits(truth)):
        return region_parts(selector, event, truth, interpretation)
    effort = replace(truth.effort, dps=(truth.effort.dps or 16) + extra)
    with working_digits(effort.dps):
        precise = replace(truth, phi=to_mpmath(truth.phi), effort=effort)
        parts, route, errors = region_parts(selector, event, precise, interpretation)
    if not is_exact(truth.phi):
        parts = {name: Quantity(part.value.astype(float)) for name, part in parts.items()}
    return parts, route, 0 * errors


def total(selector: Selector, interpretation: str, truth: Truth) -> Sums:
    """Keys that are seldom drawn are solved roughly; their errors average out."""
    weights = Weights.of(selector, truth)
    p = Quantity.through(exp, weights.log_p)
    counted = weights.log_p.value > UNDERFLOW - 2.31 * (truth.effort.dps or 0)
    is_rare = (p.value < SCRAMBLINGS / truth.samples) & (selector.listed(truth.phi) is None)
    rough = replace(truth, effort=replace(truth.effort, rough=True))
    omitted = ~counted & weights.route.is_sampled & (weights.resolution > 0)
    shares, error, terms, routes = np.zeros(len(counted)), 0.0, [], [weights.route]
    for among, source in ((counted & ~is_rare, truth), (counted & is_rare, rough)):
        places = np.flatnonzero(among)
        for rows, event in _events(selector, weights.keys[places], truth):
            rows = places[rows]
            found = _attempt(selector, event, source, interpretation, float(p.value[rows].sum()))
            if found is None:
                omitted[rows] = True
                continue
            parts, route, errors = found
            omitted[rows] = np.isnan(errors)
            if (failed := np.isnan(errors) & (p.value[rows] > MAY_OMIT)).any():
                raise _no_pseudo_true(event.keys[failed.argmax()], interpretation)
            own = p.map(partial(_kept, rows, ~np.isnan(errors)))
            term = partial(_term, event.assumed, truth.phi, ~np.isnan(errors))
            terms.append(Quantity.through(term, own, parts["pseudo_true"], parts["mcrb"]))
            shares[rows] = np.trace(terms[-1].value[1:]) / len(rows)
            error += np.nansum(p.value[rows].astype(float) * errors)
            routes.append(route)
    if (lost := p.value[omitted].sum()) > 10 * MAY_OMIT:
        raise BarelyReached(f"regions of probability {lost:.1e} are unresolved; raise samples=")
    whole = Quantity.sum(terms)
    return Sums(
        whole.map(lambda stacked: (stacked[1:] + stacked[1:].T) / 2),
        whole.map(lambda stacked: stacked[0]),
        weights,
        Route.worst(routes).plus(error),
        omission(weights.keys[omitted], float(lost)),
        shares,
    )


def _attempt(
    selector: Selector, event: Event, truth: Truth, interpretation: str, p: float
) -> tuple[Parts, Route, Array] | None:
    """None if an unlikely region cannot be resolved. Float64 serves a total where it can."""
    try:
        found = region_parts(selector, event, truth, interpretation)
        is_lost = np.isnan(found[2]).all() and event.extra_digits(truth)
        return resolved_parts(selector, event, truth, interpretation) if is_lost else found
    except ConvergenceError:
        if p > MAY_OMIT:
            raise
        return None


def _kept(rows: Array, kept: Array, p: Array) -> Array:
    return p[rows] * kept


def _term(
    assumed: Parametrised, phi: Array, kept: Array, p: Array, theta: Array, mcrb: Array
) -> Array:
    """Some keys' share of the bias, stacked on their share of the matrix."""
    slope = np.broadcast_to(assumed.jacobian(theta), (len(p), len(phi), assumed.dimension))
    offsets, left = assumed.offset(theta, phi), slope @ mcrb
    matrix, bias = sum_63(p[kept], offsets[kept], left[kept], slope[kept])
    return np.vstack([bias, matrix])


def omission(keys: Array, mass: float) -> str:
    if not len(keys):
        return ""
    named = f"candidates {keys.tolist()}" if keys.ndim == 1 else f"{len(keys)} supports"
    found = f"their probability is about {mass:.1e}" if mass else "no sample reached them"
    return f"leaves out {named}, which could not be resolved; {found}"


def of_candidate(
    selector: Selector, point: Array, interpretation: str, effort: Effort, label: Label
) -> RegionBound:
    """The k-th PS-MCRB, in the user's parameters."""
    if not selector.is_possible(label):
        raise DerivationError("this candidate is never selected, so it has no bound")
    pending, blocks, route = truths(selector, point, effort), [], SAMPLING
    while pending and route.is_sampled:
        parts, route = _of_label(selector, label, pending.pop(), interpretation)
        blocks.append(parts)
    parts = {name: Quantity.mean([block[name] for block in blocks]) for name in PARTS}
    return RegionBound(parts=parts, route=route.to_digits(effort.dps), dps=effort.dps)


def _of_label(
    selector: Selector, label: Label, truth: Truth, interpretation: str
) -> tuple[Parts, Route]:
    """A mask averages over its signs, and the spread of their ϑ counts as error."""
    keys, shares = selector.keys.members(label), Quantity(np.ones(1))
    if keys is None or len(keys) > 1:
        keys, log_p = members(selector, label, truth)
        whole = resolved(log_p, SHARE_ERROR)
        seen = log_p.value - whole.value > np.log(1e-16)
        keys, shares = keys[seen], Quantity.through(lambda a, b: np.exp(a[seen] - b), log_p, whole)
    groups, routes, places = [], [], []
    for rows, event in _events(selector, keys, truth):
        parts, route, errors = resolved_parts(selector, event, truth, interpretation)
        if np.isnan(errors).any():
            raise _no_pseudo_true(event.keys[np.isnan(errors).argmax()], interpretation)
        groups.append(_in_users_terms(event.assumed, parts))
        routes.append(route.plus(errors.max() + selector.candidates.rounding(None, event.keys)))
        places.append(rows)
    order = np.argsort(np.concatenate(places))
    stacked = [
        Quantity.combine(lambda each: np.concatenate(each)[order], [g[name] for g in groups])
        for name in PARTS
    ]
    if len(keys) == 1:
        mixed = [part.map(lambda rows: rows[0]) for part in stacked]
    else:
        mixed = [Quantity.through(partial(_mixture, i), shares, *stacked) for i in range(4)]
    return dict(zip(PARTS, mixed, strict=True)), Route.worst(routes)


def _in_users_terms(assumed: Parametrised, parts: Parts) -> Parts:
    if (scales := assumed.scales()) is None:
        return parts
    forward, back = scales
    return {
        "pseudo_true": parts["pseudo_true"].map(assumed.parameters),
        "A": parts["A"].map(lambda A: back.mT @ A @ back),
        "B": parts["B"].map(lambda B: back.mT @ B @ back),
        "mcrb": parts["mcrb"].map(lambda mcrb: forward @ mcrb @ forward.mT),
    }


def _mixture(part: int, shares: Array, theta: Array, A: Array, B: Array, mcrb: Array) -> Array:
    gap = theta - shares @ theta
    spread = gap[:, None] * gap[..., None]
    return np.tensordot(shares, (theta, A, B + A @ spread @ A, mcrb + spread)[part], 1)
