"""Processes that are killed, and disks that are full."""

import contextlib
import http.client
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cli.harness import ROOT
from cli.small_disk import on_small_disk
from farm import models
from farm.harness import Api, Puppet, identify, plugin_task
from farm.servers import wait_until

TASKS = 1000


def persist(apis, method, path, body=b"") -> bytes:
    """As a client behind a load balancer would."""

    def once():
        with contextlib.suppress(OSError, http.client.HTTPException):
            status, content = random.choice(apis).raw(method, path, body)
            assert status in (200, 429, 503), content
            return status == 200 and [content]

    return wait_until(once)[0]


def test_every_task_ends_once_with_its_own_file_whatever_is_killed(farm):
    routers = [farm.start_router("--lease=3s", "--attempts=10") for _ in range(2)]
    apis = [Api(router.url, farm.admin.key) for router in routers]
    workers = [farm.start_worker(router=number % 2) for number in range(8)]
    source = (ROOT / "examples/plugin/snake.cc").read_bytes()
    farm.admin.upload(source)
    tasks = {f"{number:016x}": f"Plugin{number:04}" for number in range(TASKS)}

    def submit(task):
        persist(apis, "PUT", f"/v1/tasks/{task}", plugin_task(source, tasks[task]))
        persist(apis, "POST", f"/v1/tasks/{task}/start")

    def count_ended():
        return int(farm.sql("SELECT count(*) FROM tasks WHERE ended <> 0"))

    # SQLite dies with its routers.
    victims = [workers[:3], routers[:1], "database", workers[3:], routers[1:], workers, "database", routers]
    seen = {}
    with ThreadPoolExecutor(2) as pool:
        submitted = pool.map(submit, tasks)
        for round, killed in enumerate(victims):
            wait_until(lambda due=TASKS * round // 10 + 10: time.sleep(0.2) or count_ended() >= due)
            seen |= dict.fromkeys(
                farm.sql("SELECT id, attempt, ended, result_hash FROM tasks WHERE ended <> 0").splitlines()
            )
            if killed == "database" and farm.postgres:
                farm.postgres.crash()
                farm.postgres.restart()
                continue
            for process in (processes := routers if killed == "database" else killed):
                process.kill()
            for process in processes:
                process.start()
        assert count_ended() < TASKS
        list(submitted)
    wait_until(lambda: time.sleep(0.5) or count_ended() == TASKS, 600)

    assert seen.keys() <= set(farm.sql("SELECT id, attempt, ended, result_hash FROM tasks").splitlines())
    found = farm.admin("GET", f"/v1/tasks?limit={TASKS}")["tasks"]
    assert sorted((task["id"], task["state"], task["error"]) for task in found) == [
        (task, "completed", None) for task in tasks
    ]
    assert any(task["attempt"] > 1 for task in found)
    for task in found:
        result = persist(apis, "GET", f"/v1/tasks/{task['id']}/result")
        assert identify(result) == task["result"]
        assert set(re.findall(rb"Plugin\d{4}", result)) == {tasks[task["id"]].encode()}
    # What the workers were told agrees.
    told = re.findall(r"attempt (\d+) at task (\w+) completed", "".join(worker.log.read_text() for worker in workers))
    assert len(told) == len(set(told))
    assert set(told) <= {(str(task["attempt"]), task["id"]) for task in found}


def test_health_follows_the_database(postgres, s3, farm):
    farm.start_router()
    anyone = Api(farm.admin.url, None)
    postgres.crash()
    try:
        assert anyone.raw("GET", "/healthz")[0] == (503 if farm.postgres else 200)
    finally:
        postgres.restart()
    assert anyone("GET", "/healthz") == {"status": "ok"}


def test_a_routers_full_disk_fails_the_upload_and_nothing_else(farm, tmp_path):
    farm.start_router(wrapper=on_small_disk(tmp_path / ("data0" if farm.postgres else "data"), "6m"))
    model = models.linear(tmp_path)
    np.savez(tmp_path / "inputs.npz", x=np.zeros(2 << 20, np.float32))
    error = farm.ingot("compile", *model, "-a", "cpu", status=1).stderr
    assert re.search(r"can't upload inputs.npz: .* on the router: No space left on device \(HTTP 507", error)
    task = farm.admin.submit()
    Puppet(farm.key()).claim().complete(b"result")
    assert farm.admin.task(task)["state"] == "completed"


def test_a_full_database_says_so_and_recovers(small_farm, tmp_path):
    router = small_farm.start_router(wrapper=on_small_disk(tmp_path / "data", "2m"))
    task = small_farm.admin.submit()
    with pytest.raises(OSError, match="No space"):
        (router.data / "ballast").write_bytes(bytes(2 << 20))
    assert "database is full" in small_farm.admin.refusal(507, "PUT", f"/v1/tasks/{'1' * 16}", plugin_task(b""))
    (router.data / "ballast").unlink()
    assert Puppet(small_farm.key()).claim().task == task


def test_a_workers_full_disk_fails_the_task(small_farm, tmp_path):
    small_farm.start_router()
    small_farm.start_worker(wrapper=on_small_disk(tmp_path / "tmp", "512k"))
    error = small_farm.ingot("compile", *models.linear(tmp_path), "-a", "cpu", status=1).stderr
    assert re.search(r"failed: can't write .*: No space left on device", error)
