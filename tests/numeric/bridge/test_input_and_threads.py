"""Arrays that are not plain numbers, and precision among threads."""

import datetime
import sys
import threading

import mpmath
import numpy as np
import pandas as pd
import pytest
import sympy as sp

import postselect as ps
from postselect.numeric.arrays import as_array, working_digits
from postselect.numeric.bridge.declarations import check_values

row = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([row, row], "masked"),
        ([[(1.0, 2.0), row]], "masked"),
        ([1.0, np.ma.masked], "masked"),
        (np.array([5 * 10**9], "timedelta64[ns]"), "durations"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "dates"),
        ([np.timedelta64(5, "ns"), 1.5], "durations"),
        (pd.Series(pd.to_timedelta([5], unit="s")), "durations"),
        (pd.DataFrame({"t": pd.to_datetime(["2020-01-01"]), "y": [1.0]}), "dates"),
        ([datetime.timedelta(seconds=5)], "durations"),
        (pd.Series(["1", "2"]), "text"),
        ([10**400], "numbers"),
    ],
)
def test_what_is_not_a_number_is_refused(value, words):
    with pytest.raises(ps.InputError, match=words):
        as_array(value, "x")


def test_rows_with_nothing_masked_are_read():
    assert as_array([np.ma.array([1.0, 2.0])], "x").tolist() == [[1, 2]]


def test_threads_neither_see_nor_change_our_precision():
    seen = []

    def other():
        seen.append(mpmath.mp.dps)
        mpmath.mp.dps = 5

    try:
        with working_digits(50):
            thread = threading.Thread(target=other)
            thread.start()
            thread.join()
            third = mpmath.mpc(1) / 3 + mpmath.mpf(1) / 3 + mpmath.pi - mpmath.pi
            assert abs(3 * third - 2) < 1e-60
        assert (seen, mpmath.mp.dps) == ([15], 5)
    finally:
        mpmath.mp.dps = 15


def test_digits_are_right_while_sympy_evaluates_in_another_thread():
    a = sp.Symbol("a")
    f, stop = ps.lambdify([a], sp.besseli(2, a) / 3, dps=50), threading.Event()
    expected = list(f(range(1, 20)))

    def other():
        while not stop.is_set():
            sp.gamma(sp.Rational(1, 7)).evalf()

    interval, thread = sys.getswitchinterval(), threading.Thread(target=other)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        assert list(f(range(1, 20))) == expected
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_a_cloned_context_stays_independent():
    clone = mpmath.mp.clone()
    clone.dps = 40
    assert (mpmath.mp.dps, len(str(clone.mpf(1) / 3))) == (15, 42)


def test_declarations_are_checked_on_sympys_own_numbers():
    a = sp.Symbol("a", positive=True)
    check_values(frozenset([a]), {a: np.array([sp.Rational(1, 3)], object)})
    with pytest.raises(ps.InputError, match="positive"):
        check_values(frozenset([a]), {a: np.array([sp.Rational(-1, 3)], object)})
