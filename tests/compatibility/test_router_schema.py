"""What the migration from version 1 of the router's schema makes of keys and tasks, on copies of 0.1.0's databases."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from cli import harness
from farm.harness import Api, Farm, Puppet, claims_of
from farm.servers import Postgres, find_program, run_sql


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


class OldFarm:
    """Its user zoë has a started task and a pending one. The admin made the key of the worker that holds the first."""

    def __init__(self, farm: Farm, url: str | None):
        self.farm, self.url = farm, url
        facts = json.loads((farm.folder / "data/facts.json").read_text())
        self.keys, self.tasks = facts["keys"], facts["tasks"]

    def change_key(self, name: str, change: str) -> None:
        statement = f"UPDATE keys SET {change} WHERE id = '{claims_of(Api('', self.keys[name]))['jti']}'"
        run_sql(self.url, statement) if self.url else self.farm.sql(statement)

    def upgrade(self) -> Puppet:
        router = self.farm.start_router("--keep=36500d", "--lease=1h", *(["--database", self.url] if self.url else []))
        return Puppet(Api(router.url, self.keys["worker"]))

    def states(self) -> list[str]:
        return [self.farm.admin.task(self.tasks[state])["state"] for state in ("started", "pending", "completed")]


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path):
    unpacked = harness.unpack(Path(__file__).parent / "0.1.0/router.tgz", tmp_path / "unpacked")
    shutil.move(unpacked / request.param, tmp_path / "data")
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    if url:
        harness.run(find_program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", url, "-f", tmp_path / "data/dump.sql")
    with contextlib.closing(Farm(tmp_path)) as farm:
        yield OldFarm(farm, url)


def test_a_key_that_the_admin_made_stays_shared(old):
    worker = old.upgrade()
    assert old.states() == ["started", "pending", "completed"]
    assert worker.claim().task == old.tasks["pending"]


@pytest.mark.parametrize(
    "change",
    [
        "parent = (SELECT id FROM keys WHERE scopes LIKE '% plugins %')",
        "parent = '0123456789abcdef'",
        "scopes = ' embedded-register keys '",
    ],
    ids=["a user made it", "its maker is unknown", "it makes keys"],
)
def test_any_other_worker_loses_the_tasks_of_other_users(old, change):
    old.change_key("worker", change)
    worker = old.upgrade()
    assert old.states() == ["pending", "pending", "completed"]
    assert worker.claim() is None
    assert Puppet(old.farm.key()).claim().task == old.tasks["started"]


def test_the_waiting_tasks_of_a_revoked_user_are_cancelled(old):
    old.change_key("user", "revoked = 1")
    old.upgrade()
    assert old.states() == ["started", "cancelled", "completed"]


def test_revoking_a_user_cancels_the_tasks_that_name_no_key(old):
    old.upgrade()
    old.farm.admin("DELETE", f"/v1/keys/{claims_of(Api('', old.keys['user']))['jti']}")
    assert old.states() == ["started", "cancelled", "completed"]
