"""The distinct points on which the paper needs a comment. Several entries may show each."""

LOCAL_UNBIASEDNESS = (
    "A theorem needs a condition: the bounds (6) and (57) hold for locally unbiased estimators, "
    "and not for all that are unbiased at the one true pdf."
)
AFFINE_MAPS = (
    "A theorem needs a condition: the bounds (63) and (65) hold where each φ_k is affine, as those "
    "of Section VII are."
)
GRADIENT_IN_MEAN = (
    "A slip that changes no result: before (72) and (77), the gradient vanishes in conditional "
    "mean, and not at each x."
)
MISSING_INVERSE = "A slip that changes no result: the oracle CRB (79) lacks an inverse."
EXCHANGED_INDICES = (
    "A slip that changes no result: one sentence of Section VII-D exchanges p₁ and p₂."
)
BIASED_ESTIMATORS = (
    "A caveat: MSNL and PSML are not PSMS-unbiased, so their MSE can lie below their PS-MCRB."
)

NOT_GENERAL = "does not generalise"
"""The label for a wider statement than its source makes."""
