"""How a ready-made problem's arguments appear on the command line.

A problem marks each with `Annotated`, and the commands read the marks from its signature.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated

from numpy.typing import ArrayLike

from postselect.numeric.noise import Level


class Kind(Enum):
    NUMBER = auto()
    WHOLE = auto()
    NUMBER_OR_WORD = auto()
    FLAG = auto()
    LIST = auto()
    """Numbers, typed out or in a file."""
    LABELS = auto()
    """The same, or a column of words."""
    PER_ENTRY = auto()
    """One number for each observation, or one for all."""
    COVARIANCE = auto()
    MATRIX = auto()
    """Further columns, read as the design's are."""
    # The data supply these three.
    SIZE = auto()
    DESIGN = auto()
    IS_COMPLEX = auto()

    @property
    def is_number(self) -> bool:
        return self in (Kind.NUMBER, Kind.WHOLE, Kind.NUMBER_OR_WORD, Kind.PER_ENTRY)

    @property
    def is_typed(self) -> bool:
        return self not in (Kind.SIZE, Kind.DESIGN, Kind.IS_COMPLEX)


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str = ""
    """For a design that may be left out, what that means."""
    heading: str = ""
    unless: str = ""
    """A column of the data's file under `heading` stands in, unless this other option is given."""


Size = Annotated[int, Option(Kind.SIZE)]
Columns = Annotated[ArrayLike, Option(Kind.DESIGN)]
Sigma = Annotated[Level, Option(Kind.NUMBER, "The noise's standard deviation.")]
Sigmas = Annotated[Level, Option(Kind.PER_ENTRY, "The noise level, or a SOURCE of them.")]
Covariance = Annotated[ArrayLike | None, Option(Kind.COVARIANCE, "The noise covariance, over σ².")]
Intercept = Annotated[bool, Option(Kind.FLAG, "Every candidate has a constant.")]
Df = Annotated[float | None, Option(Kind.NUMBER, "Of sigma, if it is an independent estimate.")]
