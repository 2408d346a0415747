import numpy as np
import pytest


@pytest.fixture
def base():
    """A function from a number of rows to clean data, with its noise as `e`."""

    def make(n=300, seed=1):
        rng = np.random.default_rng(seed)
        x, z, e = rng.uniform(0, 10, n), rng.normal(size=n), rng.normal(size=n)
        return {"y": 2.5 + 1.8 * x + z + e, "x": x, "z": z, "e": e, "g": rng.choice(["a", "b", "c"], n)}

    return make


@pytest.fixture
def problems():
    return lambda fit: {name for name, verdict in fit.check().items() if verdict.status == "problem"}
