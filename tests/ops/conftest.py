import pytest

from helpers import ENGINES, engine


@pytest.fixture(params=["reference", ENGINES[-1]])
def each_backend(request):
    with engine(request.param):
        yield
