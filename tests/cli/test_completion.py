"""Presses Tab in each shell, on a terminal."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from cli.harness import INGOT, ingot, refusal
from generate_docs import command_options

SHELLS = {
    "bash": (["--norc"], 'eval "$(ingot completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(ingot completion zsh)"'),
    "fish": (["--no-config"], "ingot completion fish | source"),
}

# What is typed before Tab, and the last word after it.
CASES = {
    "ingot doc": "doctor",
    "ingot cache ex": "export",
    "ingot key rev": "revoke",
    "ingot router --with-w": "--with-worker",
    "ingot compile --onnx 'a b.onnx' --dyn": "--dynamic-dim",
    "ingot compile -a sm12 -p b": "bf16",
    "ingot compile --precision=t": "--precision=tf32",
    "ingot compile --onnx ne": "net one.onnx",
    "ingot compile --onnx=ne": "--onnx=net one.onnx",
    "ingot inspect ne": "net one.onnx",
}


def read_until(terminal: int, pattern: bytes) -> re.Match:
    shown = b""
    while not (found := re.search(pattern, shown)):
        assert select.select([terminal], [], [], 60)[0], shown
        shown += os.read(terminal, 4096)
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_values_and_files(shell, tmp_path):
    if not shutil.which(shell) and not os.environ.get("CI"):
        pytest.skip(f"there is no {shell}")
    (tmp_path / "net one.onnx").touch()
    # Ctrl-A then puts this in front of the completed line.
    (tmp_path / "show").write_text('#!/bin/sh\nfor last; do :; done\necho "<<$last>>"\n')
    (tmp_path / "show").chmod(0o755)
    options, setup = SHELLS[shell]
    environment = {"PATH": f"{INGOT.parent}:{os.environ['PATH']}", "HOME": tmp_path, "TERM": "xterm"}
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["setsid", "--ctty", shell, *options], cwd=tmp_path, env=environment, **streams) as child:
        try:
            os.write(ours, f"{setup}; ./show ready\n".encode())
            read_until(ours, b"<<ready>>")
            for typed, expected in CASES.items():
                os.write(ours, f"{typed}\t\x01./show \n".encode())
                assert read_until(ours, b"<<(.*)>>")[1].decode() == expected, typed
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_it_offers_just_what_each_commands_help_lists():
    found = command_options()
    assert {("kernelgen", "compile"), ("key", "revoke")} < found.keys()
    for words, options in found.items():
        listed = re.findall(r"^  (-[\w,-]+)", ingot(*words, "--help").stdout, re.MULTILINE)
        assert sorted(options) == sorted(name for names in listed for name in names.split(",")), words


def test_an_unknown_shell_is_refused():
    assert "bash, fish or zsh" in refusal("completion", "csh", status=2)
