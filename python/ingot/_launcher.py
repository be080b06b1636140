"""The command that a wheel installs. It gives its place to the program inside the package."""

import os
import signal
import sys
from pathlib import Path

from ingot._installation import IN_WHEEL


def main() -> None:
    if not IN_WHEEL.exists():
        sys.exit(f"error: {IN_WHEEL} is missing; in a checkout, run `make`")
    os.environ["INGOT_PYTHON"] = os.environ.get("INGOT_PYTHON") or sys.executable
    # The program looks in its own site-packages. After `pip install --user`, NVIDIA's packages may be in another.
    for folder in sys.path:
        if folder and (nvrtc := Path(folder, "nvidia/cu13/lib/libnvrtc.so.13")).exists():
            os.environ.setdefault("INGOT_NVRTC_DIR", str(nvrtc.parent))
    # Python ignores these signals, and the program would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(IN_WHEEL, ["ingot", *sys.argv[1:]])
