"""Which measurements predict the progress of diabetes, with intervals that allow for the lasso.

The data are those of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004), as
scikit-learn ships them: 442 patients, and ten columns that are centred and of unit length.
"""

from sklearn.datasets import load_diabetes

import postselect as ps

X, y = load_diabetes(return_X_y=True, as_frame=True)

# The penalty must be fixed before looking at y; ps.lasso_cv chooses it by cross-validation.
result = ps.lasso(X, penalty=100, sigma="unknown", intercept=True).infer(y)

print(result.summary().to_string(float_format="{:.4g}".format))
print(f"σ is estimated as {result.sigma:.1f}, with {result.df} degrees of freedom")
result.plot().savefig("diabetes_lasso.png", dpi=130)
