import numpy as np
import pandas as pd

import dmpy_core as dm


def test_an_optimum_on_a_kink_gets_the_medians_standard_error():
    # The median of n Laplace draws of scale 1 has a standard error of 1 / sqrt(n).
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"subject": np.repeat(range(20), 401), "y": rng.laplace(size=20 * 401)})
    model = dm.Model(
        None,
        lambda centre: centre,
        parameters={"centre": dm.Parameter()},
        responses={"y": lambda y, prediction: -abs(y - prediction)},
    )
    found = dm.fit(model, data, "mle").parameters
    np.testing.assert_allclose(found.estimate, data.groupby("subject").y.median(), atol=1e-4)
    np.testing.assert_allclose(found.sd, 401**-0.5, rtol=0.45)
    np.testing.assert_allclose(found.sd.mean(), 401**-0.5, rtol=0.15)
