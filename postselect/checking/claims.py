"""Named claims, as in a paper, and the report on a list of them."""

import dataclasses
import importlib
import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import sympy as sp

from postselect.checking.check import check
from postselect.checking.result import HOLDS, Check
from postselect.numeric.report import Report
from postselect.symbolic.errors import InputError

EXPECTATIONS = ("holds", "proved", "agrees", "refuted", "undecided", "definition")
_WORST_FIRST = ("refuted", "undecided", "agrees", "proved")


class Claim:
    """One statement: an `id`, and the arguments of `check`.

    Args:
        says, note: The statement in words, and any remark on it.
        expect: "holds" (proved or agrees), or one verdict.
        on: Concrete cases by name. Either side may then be a function of a case; `lhs` alone may
            be a function that returns both. Without cases, such functions take no argument.
        correction: The claim that should stand in this one's place.
        asides: Claims that back up the note.
        finding: If it is refuted, what that comes to. Claims with the same words count as one.
        label: A word for the report in place of "refuted", where that would be unfair.
        defines: For a pure definition, the dotted name of the object that implements it.
    """

    def __init__(
        self,
        id: str | int,
        lhs: Any = None,
        rhs: Any = None,
        relation: str = "==",
        *,
        says: str = "",
        note: str = "",
        expect: str = "holds",
        on: Mapping[str, Any] | None = None,
        correction: "Claim | None" = None,
        asides: Sequence["Claim"] = (),
        defines: str = "",
        finding: str = "",
        label: str = "",
        **options: Any,
    ) -> None:
        if not isinstance(id, str | int):
            raise InputError(f"a Claim starts with its id, such as '12', not {id}")
        if expect not in EXPECTATIONS:
            raise InputError(f"expect must be one of {', '.join(EXPECTATIONS)}, not {expect!r}")
        if (lhs is None) != bool(defines):
            raise InputError(f"claim {id} needs either two sides or defines=")
        if unknown := options.keys() - inspect.signature(check).parameters.keys():
            raise InputError(f"claim {id} has unknown options: {', '.join(sorted(unknown))}")
        if on is not None and not (isinstance(on, Mapping) and on):
            raise InputError(f"on must be a dict of named cases in claim {id}")
        if not all(isinstance(each, Claim) for each in [*asides, correction or self]):
            raise InputError(f"the correction and asides of claim {id} must be Claims")
        self.id, self.lhs, self.rhs, self.relation = str(id), lhs, rhs, relation
        self.says, self.note, self.on, self.options = says, note, on, options
        self.expect = "definition" if defines else expect
        self.correction, self.asides, self.defines = correction, tuple(asides), defines
        self.finding, self.label = finding, label

    def __repr__(self) -> str:
        return f"Claim({self.id!r})"

    def sides(self, *case: Any) -> tuple[Any, Any]:
        """The two sides, in one case if there are cases."""
        lhs, rhs = (
            side(*case) if callable(side) and not isinstance(side, sp.Basic) else side
            for side in (self.lhs, self.rhs)
        )
        return lhs if rhs is None and isinstance(lhs, tuple) else (lhs, rhs)

    def check(self, **options: Any) -> "Finding":
        """Try it. `options` are defaults for those of `check`."""
        if self.defines:
            _find(self.defines)
        cases = {"": ()} if self.on is None else {str(n): (c,) for n, c in self.on.items()}
        trials = {
            name: check(*self.sides(*case), self.relation, **options | self.options)
            for name, case in cases.items()
            if not self.defines
        }
        correction = self.correction.check(**options) if self.correction else None
        return Finding(self, trials, correction, [each.check(**options) for each in self.asides])


def _find(name: str) -> Any:
    parts = name.split(".")
    for cut in range(len(parts), 0, -1):
        try:
            return reduce(getattr, parts[cut:], importlib.import_module(".".join(parts[:cut])))
        except (ImportError, AttributeError, TypeError, ValueError):
            continue
    raise InputError(f"defines names {name}, which does not exist")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Finding(Report):
    """What came of one claim. It is true in an `assert` when it is as the claim expected."""

    claim: Claim
    trials: dict[str, Check]
    correction: "Finding | None"
    asides: list["Finding"]

    @property
    def id(self) -> str:
        return self.claim.id

    @property
    def verdict(self) -> str:
        """The worst among the cases."""
        found = {trial.verdict for trial in self.trials.values()}
        return min(found, key=_WORST_FIRST.index, default="definition")

    @property
    def label(self) -> str:
        """The verdict as reports show it."""
        return self.verdict == "refuted" and self.claim.label or self.verdict

    @property
    def counterexample(self) -> dict[Any, Any] | None:
        """Values of the symbols, and under "case" the name of the case, if there are cases."""
        for name, trial in self.trials.items():
            if trial.counterexample is not None:
                return ({"case": name} if name else {}) | trial.counterexample
        return None

    def __bool__(self) -> bool:
        wanted = HOLDS if self.claim.expect == "holds" else [self.claim.expect]
        return self.verdict in wanted and all(self._nested())

    def _nested(self) -> list["Finding"]:
        return [*([] if self.correction is None else [self.correction]), *self.asides]

    def _entries(self) -> dict[str, Any]:
        claim = self.claim
        optional = {
            "label": self.label * (self.label != self.verdict),
            "finding": claim.finding * (self.verdict == "refuted"),
            "says": claim.says,
            "implemented_by": claim.defines,
            "note": claim.note,
            "counterexample": self.counterexample,
            "tried": [{"problem": name or None} | t.to_dict() for name, t in self.trials.items()],
            "correction": self.correction,
            "asides": self.asides,
        }
        head = {"id": self.id, "verdict": self.verdict, "expected": claim.expect}
        present = {k: v for k, v in optional.items() if isinstance(v, Finding) or v}
        return head | {"as_expected": bool(self)} | present

    def details(self) -> list[str]:
        """Lines on the grounds for the verdict."""
        lines = [f"not checked; implemented by {self.claim.defines}"] * bool(self.claim.defines)
        lines += [f"holds on: {name}" for name, trial in self.trials.items() if name and trial]
        for name, trial in self.trials.items():
            if trial and not name:
                lines.append("; ".join(filter(None, [trial.method, trial.accuracy, trial.reason])))
            elif not trial:
                lines += _failure(name, trial)
        return lines + [self.claim.note] * bool(self.claim.note)

    def __repr__(self) -> str:
        lines = self.details()
        for nested in self._nested():
            label = "correction" if nested is self.correction else "aside"
            lines += f"{label}: {repr(nested).removeprefix(nested.id).lstrip()}".splitlines()
        head = f"{self.id}  {self.label}{'' if self else '  [UNEXPECTED]'}  {self.claim.says}"
        return "\n    ".join([head.rstrip(), *lines])


def _failure(name: str, trial: Check) -> list[str]:
    values = [f"{k} = {v}" for k, v in trial.to_dict().get("counterexample", {}).items()]
    where = ", ".join([name] * bool(name) + values).replace("'", "")
    lines = [f"{'counterexample' if trial.verdict == 'refuted' else 'on'}: {where}"] * bool(where)
    lines += [f"  left  {trial.lhs}", f"  right {trial.rhs}"] if trial.lhs else [trial.reason]
    lines += [f"  the sides differ by {trial.difference}"] * bool(trial.difference)
    return lines + [f"  repair: {trial.repair}"] * bool(trial.repair)


class Findings(list[Finding]):
    """A finding for each claim, by position or by id. True when all are as expected."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return {finding.id: finding for finding in self}[key]
        return super().__getitem__(key)

    def __bool__(self) -> bool:
        return all(self)

    def distinct(self) -> list[str]:
        """Each finding once, with the entries that show it."""
        ids = defaultdict(list)
        for each in self:
            if each.label == "refuted" and each.claim.finding:
                ids[each.claim.finding].append(each.id)
        return [f"{finding} Entries: {', '.join(ids[finding])}." for finding in ids]

    def summary(self) -> str:
        labels = Counter(dict.fromkeys(("proved", "agrees", "definition", "refuted"), 0))
        labels.update(finding.label for finding in self)
        parts = {label: f"{count} {label}" for label, count in labels.items() if count}
        points = {each.claim.finding or each.id for each in self if each.label == "refuted"}
        if len(points) < labels["refuted"]:
            parts["refuted"] += f" ({len(points)} distinct finding{'s' * (len(points) > 1)})"
        counts = ", ".join(parts.values())
        surprises = ", ".join(finding.id for finding in self if not finding)
        ending = f"Not as expected: {surprises}." if surprises else "All are as expected."
        return f"{len(self)} statement{'s' * (len(self) != 1)}: {counts}. {ending}"

    def __repr__(self) -> str:
        lead = [f"{k}. {finding}" for k, finding in enumerate(self.distinct(), 1)]
        return "\n".join([*lead, *[""] * bool(lead), *map(repr, self), "", self.summary()])


def verify(claims: Claim | Iterable[Claim], **options: Any) -> Findings:
    """Check each claim. `options` go to `check`."""
    claims = list(claims) if isinstance(claims, Iterable) else [claims]
    if not claims or not all(isinstance(claim, Claim) for claim in claims):
        raise InputError("claims must be a Claim, or a list of at least one")
    ids = [claim.id for claim in claims]
    if repeated := sorted({each for each in ids if ids.count(each) > 1}):
        raise InputError(f"claims share the id {', '.join(repeated)}; give each its own")
    return Findings(_checked(claim, options) for claim in claims)


def _checked(claim: Claim, options: dict[str, Any]) -> Finding:
    try:
        return claim.check(**options)
    except InputError as error:
        raise InputError(f"claim {claim.id}: {error}") from error


def claims_in(names: Mapping[str, Any]) -> list[Claim]:
    """The Claims among a module's names, alone or in lists, but for those nested in others."""
    groups = (v.values() if isinstance(v, dict) else v for v in names.values())
    items = (i for g in groups for i in (g if isinstance(g, _GROUPS) else [g]))
    found = dict.fromkeys(item for item in items if isinstance(item, Claim))
    nested = {inner for claim in found for inner in (claim.correction, *claim.asides)}
    return [claim for claim in found if claim not in nested]


_GROUPS: tuple[Any, ...] = (list, tuple, type({}.values()))
