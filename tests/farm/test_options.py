"""A router's lists of options are written by hand, so these hold them to the commands' own."""

import re

import pytest

from cli.harness import ingot
from farm.harness import plugin_task

COMMANDS = {
    "compilation": ["compile"],
    "calibration": ["calibrate"],
    "plugin": ["build-plugin"],
    "kernelgen": ["kernelgen", "compile"],
}
# The client acts on these itself, or refuses them.
NOT_SENT = {
    *("help", "progress", "no-progress", "local", "router-host", "router-key-file"),
    *("arch-spec", "routing", "tag", "output", "refresh-manifest", "dump"),
}


def in_the_help(command) -> dict[str, str]:
    """Whether each argument is a flag, a text or a path."""
    text = ingot(*command, "--help").stdout
    found = {name.lower(): "path" for name in re.findall(r"^  ([A-Z]+) ", text, re.MULTILINE)}
    for name, value in re.findall(r"^  (?:-\w,)?--([\w-]+) ?(\S*)", text, re.MULTILINE):
        found[name] = "flag" if not value else "path" if re.search("FILE|PATH|DIR", value) else "text"
    return {name: sort for name, sort in found.items() if name not in NOT_SENT}


def at_the_router(api, kind) -> dict[str, str]:
    """The same, from what it says against an option."""

    def objection(name, value):
        options = [{"name": name, "value": value}, {"name": "unknown", "value": "x"}]
        return api.refusal(400, "PUT", f"/v1/tasks/{'0' * 16}", plugin_task(b"", kind=kind, options=options))

    found = {}
    for name in objection("unknown", "x").partition("; it takes ")[2].split(", "):
        said = objection(name, "missing")
        found[name] = "flag" if "takes no value" in said else "path" if "the task's files" in said else "text"
    return found


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_task_takes_the_options_of_its_command(small_farm, kind):
    small_farm.start_router()
    assert at_the_router(small_farm.admin, kind) == in_the_help(COMMANDS[kind])


def test_those_are_all_the_kinds(small_farm):
    small_farm.start_router()
    said = small_farm.admin.refusal(400, "PUT", f"/v1/tasks/{'0' * 16}", plugin_task(b"", kind="unknown"))
    assert said.partition("; use one of ")[2].split(", ") == list(COMMANDS)
