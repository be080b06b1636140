"""Whom a worker serves, what becomes of a revoked user's tasks, and what an admin may do with them."""

import json
import secrets

from farm.harness import Api, Puppet, claims_of, identify, plugin_task

WORKER = "embedded-register"
SENDER = ("tasks", "plugins")


def revoke(farm, api: Api) -> None:
    farm.admin("DELETE", f"/v1/keys/{claims_of(api)['jti']}")


def states(farm, *tasks: str) -> list[str]:
    return [farm.admin.task(task)["state"] for task in tasks]


def test_a_worker_that_no_admin_set_up_serves_only_its_own_user(farm):
    farm.start_router()
    stranger = farm.key(*SENDER, user="stranger")
    others = stranger.submit(b"secret")
    # A name gives no power, not even the admin's or that of the router's own worker.
    for user in ("lead", "admin", "router"):
        lead = farm.key("keys", WORKER, *SENDER, user=user)
        keys = [
            lead,
            lead.make_key(),
            lead.make_key("keys", WORKER).make_key(),
            farm.key("keys", WORKER, user=user),
            farm.key("tasks", WORKER, user=user),
        ]
        for key in keys:
            own = lead.submit()
            worker = Puppet(key)
            held = worker.claim()
            assert held.task == own
            assert worker.claim() is None
            held.api.refusal(404, "GET", f"{held.route}/inputs/{identify(b'secret')['sha256']}")
            for attempt in (0, 1):
                route = f"/v1/tasks/{others}/attempts/{attempt}"
                held.api.refusal(409, "GET", f"{route}/inputs/{identify(b'secret')['sha256']}")
                held.api.refusal(409, "POST", f"{route}/finish", {"error": "not mine"})
    assert stranger.task(others)["attempt"] == 0


def test_a_worker_whose_key_an_admin_made_serves_everyone(farm):
    farm.start_router()
    user = farm.key(*SENDER, user="user")
    deputy = farm.key("admin", user="deputy")
    for key in (farm.key(), farm.key(user="pool"), farm.key(WORKER, "metrics"), deputy.make_key(), deputy, farm.admin):
        task = user.submit()
        assert Puppet(key).claim().task == task


def test_users_are_shown_only_the_workers_that_serve_them(farm):
    farm.start_router()
    lead, stranger = farm.key("keys", WORKER, "tasks", user="lead"), farm.key(*SENDER, user="stranger")
    shared, private = Puppet(farm.key(), ["sm90"]), Puppet(lead.make_key())

    def listed(api):
        return {worker["id"]: worker["shared"] for worker in api("GET", "/v1/workers")["workers"]}

    assert listed(stranger) == {shared.id: True}
    assert listed(lead) == listed(farm.admin) == {shared.id: True, private.id: False}
    # It can't claim under the id of a shared worker either.
    private.api.refusal(404, "POST", f"/v1/workers/{shared.id}/claim", headers={"Ingot-Claim": "0" * 32})
    for api in (stranger, farm.admin):
        client = farm.spawn("get", api.submit(), "--wait", environment=farm.client_environment(api))
        client.wait_for("no live worker offers cpu, so the task waits for one. On offer: sm90\n")


def test_the_commands_say_whom_a_worker_serves(small_farm):
    small_farm.start_router()
    assert "serves every user" in small_farm.ingot("key", "--user", "pool").stderr
    made = small_farm.ingot("key", "--user", "lead", "--scope", WORKER, "--scope", "tasks")
    assert made.stderr == ""
    assert "for only the user lead" in small_farm.start_worker(key=made.stdout.strip()).output()
    *_, pool, lead = small_farm.ingot("key", "list").stdout.splitlines()
    assert (pool.split("  ")[-1], lead.split("  ")[-1]) == ("every user", "only lead")
    titles, _, row = small_farm.ingot("workers").stdout.splitlines()
    assert row[titles.index("only for") :] == "lead"


def test_revoking_a_key_cancels_the_waiting_tasks_that_it_and_its_descendants_sent(farm):
    farm.start_router("--lease=1h")
    key, second_key = (farm.key("keys", *SENDER, user="user") for _ in range(2))
    worker = Puppet(farm.key())
    ending, lost = key.submit(), key.submit()
    held = {one.task: one for one in (worker.claim(), worker.claim())}
    unsent = secrets.token_hex(8)
    key("PUT", f"/v1/tasks/{unsent}", plugin_task(b"never uploaded"))
    waiting = [key.submit(), key.make_key(*SENDER).submit(), unsent]
    spared = [second_key.submit(), farm.key(*SENDER, user="other").submit()]

    revoke(farm, key)
    assert states(farm, *waiting) == ["cancelled"] * 3
    held[ending].complete(b"result")
    held[lost].api("POST", f"{held[lost].route}/release")
    assert states(farm, ending, lost) == ["completed", "cancelled"]
    assert farm.admin.task(lost)["ended"]
    assert [worker.claim().task for _ in spared] == spared
    assert worker.claim() is None


def test_a_task_outlasts_a_key_that_expires_until_its_user_is_revoked(farm):
    farm.start_router()
    brief, lasting, spare = (farm.key(*SENDER, user="user") for _ in range(3))
    task = brief.submit()
    farm.sql(f"UPDATE keys SET expires = 1 WHERE id = '{claims_of(brief)['jti']}'")
    assert "expired" in brief.refusal(401, "GET", "/v1/tasks")
    revoke(farm, spare)
    assert states(farm, task) == ["pending"]
    revoke(farm, lasting)
    assert states(farm, task) == ["cancelled"]


def test_an_admin_lists_and_cancels_anyones_tasks(farm):
    farm.start_router()
    users = ["Zoë & co+1", "other", "admin"]
    tasks = [farm.key(*SENDER, user=user).submit() for user in users]

    def listed(*options, **more):
        return [(one["id"], one["user"]) for one in json.loads(farm.ingot("tasks", "--json", *options, **more).stdout)]

    assert listed() == list(zip(tasks, users, strict=True))[::-1]
    assert listed("--user", users[0]) == [(tasks[0], users[0])]
    assert listed(api=farm.key("tasks")) == [(tasks[2], "admin")]
    assert [one["id"] for one in farm.admin("GET", f"/v1/tasks?before={tasks[1]}")["tasks"]] == tasks[:1]
    farm.admin.refusal(400, "GET", "/v1/tasks?user=%ff")
    assert users[0] in farm.ingot("tasks").stdout
    assert users[0] in farm.ingot("get", tasks[0]).stdout

    held = Puppet(farm.key()).claim()
    for task in tasks[:2]:
        assert farm.ingot("cancel", "compilation", task).stdout == f"cancelled {task}\n"
    assert states(farm, *tasks) == ["cancelled", "cancelled", "pending"]
    held.api.refusal(409, "POST", f"{held.route}/heartbeat")
    farm.admin.refusal(409, "POST", f"/v1/tasks/{tasks[0]}/cancel")
