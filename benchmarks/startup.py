"""Seconds from `load` to the first finished frame in a new process, with the driver's shader cache cold and warm.

python -m benchmarks.startup
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from texelnet.gl.context import attach

from .engines import texelnet_frame
from .suite import CASES, SUITE, Skipped

_CACHES = "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"
_IMPORT = "import time; start = time.perf_counter(); import texelnet; print(f'{time.perf_counter() - start:.2f}')"


def first_frame(name: str, precision: str, cache: str) -> float:
    os.environ.update(dict.fromkeys(_CACHES, cache))
    importlib.import_module("texelnet.frontend.reader")
    model, _ = CASES[name].model(), attach()
    CASES[name].feed(model)  # so that the picture is ready
    start = time.perf_counter()
    texelnet_frame(name, model, precision).run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(SUITE))
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    arguments = parser.parse_args()
    print("import texelnet:", subprocess.check_output([sys.executable, "-c", _IMPORT], text=True).strip(), "s")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in arguments.cases:
            with tempfile.TemporaryDirectory() as cache:
                try:
                    cold, warm = (pool.submit(first_frame, name, arguments.precision, cache).result() for _ in range(2))
                except Skipped as absence:
                    print(f"{name}: skipped: {absence}")
                else:
                    print(f"{name}: {cold:.2f} s cold, {warm:.2f} s warm", flush=True)


if __name__ == "__main__":
    main()
