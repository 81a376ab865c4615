import numpy as np
import pytest

from hsqtool.invert.store import forward_model
from hsqtool.optics.materials import haemoglobin_mua


@pytest.fixture(scope="session")
def model():
    return forward_model()


@pytest.fixture(scope="session")
def nm():
    return np.arange(400, 651, 10.0)


@pytest.fixture(scope="session")
def mucosa(nm):
    """(property, band), written out apart from the fit's own laws."""
    ratio = nm / 500
    return np.array([0.3 / ratio, 0.9 * ratio**-0.7, haemoglobin_mua(nm, mg_per_ml=2, saturation=0.4), 2 / ratio])


@pytest.fixture(scope="session")
def clean(model, mucosa):
    """(fibre, band), under a top layer of 0.3 mm."""
    return model.reflectance(mucosa.T, 0.3).T


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    import support

    cache = str(tmp_path_factory.getbasetemp() / "cache")
    monkeypatch.setenv("XDG_CACHE_HOME", cache)
    monkeypatch.setitem(support.ENVIRONMENT, "XDG_CACHE_HOME", cache)
