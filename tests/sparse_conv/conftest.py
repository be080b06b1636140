import pytest


@pytest.fixture(params=["cpu", pytest.param("native", marks=pytest.mark.gpu)])
def arch(request) -> str:
    return request.param
