"""The ways in which a test point can fail to give two numbers to compare."""

from typing import Any


class Undefined(Exception):
    """The expression has no value at this point."""


class Unsettled(Exception):
    """The expression may have a value at this point, but none was reached."""


class Tie(Unsettled):
    """The sides are said to differ, and agree to every digit that was tried."""


class Diverges(Undefined):
    """A sum, an integral or a limit grows without bound; towards `infinity`, if that is known."""

    def __init__(self, message: str, infinity: Any = None):
        super().__init__(message)
        self.infinity = infinity


class Mismatch(Exception):
    """The statement fails before any numbers are compared."""


NO_VALUE = (Undefined, Unsettled, TimeoutError)
