"""Which measurements predict the progress of diabetes, with intervals that allow for the lasso.

The data are those of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004), as
scikit-learn ships them: 442 patients, and ten columns that are centred and of unit length.
"""

from dataclasses import replace

import numpy as np
from sklearn.datasets import load_diabetes

import postselect as ps

data = load_diabetes()
X, y = data.data, data.target - data.target.mean()

# σ comes from the full model's residuals, which makes the intervals approximate.
residual = y - X @ np.linalg.lstsq(X, y)[0]
sigma = np.linalg.norm(residual) / np.sqrt(len(y) - X.shape[1] - 1)

# The penalty must be fixed before looking at y; one chosen by cross-validation is another rule.
result = ps.lasso(X, penalty=100, sigma=sigma).infer(y)
result = replace(result, targets=np.array(data.feature_names)[result.selected].tolist())

print(f"{'':5}{'estimate':>9}{'naive 95%':>19}{'after selection':>19}{'p':>10}")
for i, name in enumerate(result.targets):
    limits = "".join(
        f"  [{a:6.1f}, {b:7.1f}]" for a, b in (result.naive_interval[i], result.interval[i])
    )
    print(f"{name:5}{result.estimate[i]:9.1f}{limits}{result.p_value[i]:10.2g}")
result.plot().savefig("diabetes_lasso.png", dpi=130)
