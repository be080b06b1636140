"""A child that is forked after a model has run, as multiprocessing's and a server's workers are."""

import os
import sys

import pytest

from api import engines
from cli import harness

SCRIPT = """
import os, sys, threading
import numpy as np
import ingot

x = np.full((256, 1024), 3, np.float32)
model = ingot.Model.load(sys.argv[1])

def check():
    assert (model({{"x": x}})["y"].numpy() == 9).all()

def count_threads():
    return len(os.listdir("/proc/self/task"))

def fork():
    # It returns True in the child, for which the parent waits.
    if (child := os.fork()) == 0:
        return True
    assert os.waitpid(child, 0)[1] == 0
    check()

check()
if fork():
    # A new thread takes over the stack, and so the handle, of one that the parent had.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    {child}
    sys.exit(0)
"""
CHILDREN = {
    "exits": "del model",
    "reloads": "del model; model = ingot.Model.load(sys.argv[1]); check(); assert count_threads() == 2 + 3",
    "has a pool": "check(); assert count_threads() == 2 + 3",
    "chooses its threads": "os.environ['INGOT_NUM_THREADS'] = '2'; check(); assert count_threads() == 2 + 1",
    "forks again": "check(); fork() and check()",
}


@pytest.mark.parametrize("child", CHILDREN)
def test_a_forked_child(cpu_engine, child):
    script = SCRIPT.format(child=CHILDREN[child])
    environment = os.environ | {"INGOT_NUM_THREADS": "4"}
    harness.run(sys.executable, "-c", script, cpu_engine("wide"), env=environment, timeout=120)


def test_a_child_that_exits_leaves_its_parents_files(tmp_path):
    script = """
import os, sys
import numpy as np, onnx
import ingot.backend

model = ingot.backend.prepare(onnx.load(sys.argv[1]))
if os.fork() == 0:
    sys.exit(0)
os.wait()
print(model.run(np.full((2, 3), 3, np.float32))[0].sum())
"""
    assert harness.run(sys.executable, "-c", script, engines.write_model("square", tmp_path)[0]).stdout == "54.0\n"
