"""One array from a .npy, .npz or MATLAB .mat file. Nothing is ever unpickled."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError


def read_array(path: Path, variable: str) -> tuple[Array, str]:
    """The variable as a matrix, and its name. The file's other variables are not loaded."""

    def one_of(names: Collection[str]) -> str:
        if variable not in names and (variable or len(names) != 1):
            raise InputError(f"name a variable, as in {path}:NAME, from: {', '.join(names)}")
        return variable or next(iter(names))

    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".mat":
                from scipy.io import loadmat, whosmat

                variable = one_of([name for name, _, _ in whosmat(file)])
                value = loadmat(file, variable_names=[variable])[variable]
            elif not isinstance(value := np.load(file, allow_pickle=False), np.ndarray):
                variable = one_of(value.files)
                value = value[variable]
    except InputError:
        raise
    except NotImplementedError:
        raise InputError("this is a MATLAB 7.3 file; save it with save(..., '-v7')") from None
    except Exception as error:  # A damaged file fails in the readers in many ways.
        with path.open("rb") as file:
            start = file.read(512)
        if start and min(start) >= ord("\t"):
            raise InputError(
                f"this is a text file, though named {path.suffix}; rename it to .txt, or from "
                "MATLAB or Octave save it with save(..., '-v7')"
            ) from None
        reason = "pickled objects are never loaded" if "pickle" in str(error) else error
        raise InputError(f"it cannot be read as an array of numbers ({reason})") from None
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind not in "biufc" or array.ndim > 2 or not array.size:
        raise InputError(
            f"it holds {array.dtype} of shape {array.shape}; give a vector or matrix of numbers"
        )
    array = array.astype(complex if array.dtype.kind == "c" else float)
    return array if array.ndim == 2 else array.reshape(-1, 1), variable
