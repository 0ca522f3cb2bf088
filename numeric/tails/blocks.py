"""Sending each point of an array to the method that suits it."""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array

Method = Callable[..., Array]


def in_blocks(method: Method, *args: Array) -> Array:
    """Apply `method` to flat blocks that fit the processor's cache. Scalars stay scalars."""
    shape = np.broadcast(*args).shape
    result = np.empty(shape)
    flat = result.reshape(-1)
    args = tuple(
        arg.reshape(())
        if arg.size == 1
        else (arg if arg.shape == shape else np.broadcast_to(arg, shape)).ravel()
        for arg in args
    )
    step = 16_000
    for start in range(0, result.size, step):
        block = slice(start, start + step)
        flat[block] = method(*(arg[block] if arg.ndim else arg for arg in args))
    return result


def either(choice: Array, chosen: Method, other: Method, *args: Array) -> Array:
    """`chosen` at the points where `choice` holds, and `other` at the rest."""
    count = np.count_nonzero(choice)
    if count in (0, choice.size):
        return chosen(*args) if count else other(*args)
    result = np.empty(choice.shape)
    for method, mask in ((chosen, choice), (other, ~choice)):
        index = np.flatnonzero(mask)
        result[index] = method(*(arg[index] if arg.ndim else arg for arg in args))
    return result
