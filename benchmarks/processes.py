"""Runs part of the benchmark in a new Python process: for its memory, a cold cache, or an earlier release."""

import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.case import ROOT

WORK = Path(os.environ.get("PHYLOFORMULA_BENCHMARK_WORK", ROOT / "benchmarks" / "work")).absolute()
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
RELEASE = "975c5b3"  # version 0.2.0


def released_package():
    """Return a folder that holds the package as it was released."""
    folder = WORK / RELEASE
    if not folder.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "phyloformula"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def in_new_process(module, function, *arguments, package=ROOT, **environment):
    """Return `function(*arguments)` of a module in benchmarks/, importing phyloformula from the folder `package`."""
    script = f"import json, benchmarks.{module} as m; print(json.dumps(m.{function}(*{arguments!r})))"
    paths = {"PYTHONPATH": os.pathsep.join([str(package), str(ROOT)])}
    command = [sys.executable, "-P", "-W", "ignore", "-c", script]
    return json.loads(subprocess.check_output(command, env=os.environ | ONE_THREAD | paths | environment))


def in_release(module, function, *arguments):
    """As `in_new_process`, on version 0.2.0. It needs a cache of its own, since it cannot read our kernels."""
    flags = f"base_compiledir={WORK / 'release-cache'}"
    return in_new_process(module, function, *arguments, package=released_package(), PYTENSOR_FLAGS=flags)


def watch_memory():
    """Return a list that fills with this process's sizes in GB. The system's own peak would count the parent's."""
    sizes, process = [], psutil.Process()

    def watch():
        while True:
            sizes.append(process.memory_info().rss / 1e9)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    return sizes
