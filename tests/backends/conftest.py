import pytest

from skytally.detectors.mmdet import mmdet_python
from skytally.errors import MissingBackendError


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def mmdet():
    try:
        return mmdet_python()
    except MissingBackendError as error:
        pytest.skip(str(error))
