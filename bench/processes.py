"""What a process has used so far."""

import contextlib
import os
import re
import subprocess
from pathlib import Path


def processor_seconds(pid: int) -> float:
    """With its descendants, both those that run and those that it has waited for."""
    parents, ticks = {}, {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # It has just ended.
            fields = file.read_text().rpartition(")")[2].split()
            parents[int(file.parent.name)] = int(fields[1])
            ticks[int(file.parent.name)] = sum(map(int, fields[11:15]))
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return sum(ticks[member] for member in family) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: "subprocess.Popen[str]") -> float:
    """Resident, with the pages of mapped files but without its children. Zero once it has ended."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0
