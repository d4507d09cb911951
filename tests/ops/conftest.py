import pytest

from helpers import ENGINES, engine


@pytest.fixture(params=sorted({ENGINES[0], ENGINES[-1]}))
def each_backend(request):
    with engine(request.param):
        yield
