"""`verify`: a user's claims, or else the audit of the paper."""

from collections.abc import Iterable
from typing import Any

from postselect.checking import claims as checking
from postselect.checking.claims import Claim, Findings


def verify(claims: Claim | Iterable[Claim] | None = None, **options: Any) -> Findings:
    """Check each claim; with none given, the audit of the paper. `options` go to `check`."""
    if claims is None:
        from postselect.audit.report import CLAIMS, OPTIONS  # It is slow to build.

        claims, options = CLAIMS, OPTIONS | options
    return checking.verify(claims, **options)
