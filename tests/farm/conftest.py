"""Each test that takes `farm` runs on SQLite with a folder, and on PostgreSQL with S3."""

import contextlib

import pytest

from farm.harness import Farm
from farm.servers import S3, Postgres


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with contextlib.closing(S3()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def farm(request, tmp_path):
    servers = [request.getfixturevalue(name) for name in ("postgres", "s3") if request.param == "postgres"]
    with contextlib.closing(Farm(tmp_path, *servers)) as made:
        yield made


@pytest.fixture
def small_farm(tmp_path):
    """For what no back end has a part in."""
    with contextlib.closing(Farm(tmp_path)) as made:
        yield made
