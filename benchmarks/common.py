"""Timing, process and table utilities shared by the benchmarks."""

import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
import torch

Workload = Callable[[], object]
LFSR_COMMAND = [sys.executable, "-m", "lfsr_plugin"]


def measure_seconds(workload: Workload) -> float:
    """Return the wall-clock time of `workload`, including the CUDA kernels that it queues."""
    start_time = time.perf_counter()
    workload()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def measure_peak_memory(workload: Workload) -> int:
    """Return the peak increase of this process's RSS during `workload`, in bytes. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak RSS.
    initial_rss = psutil.Process().memory_info().rss
    workload()
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return 1024 * peak_kib - initial_rss


def run_command(argv: Sequence[object], cwd: Path | None = None) -> str:
    """Run a command and return its stdout. On failure, raise with the end of its stderr."""
    process = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr[-2000:])
    return process.stdout


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*columns: str) -> None:
    """Print the environment, then the header of a Markdown table."""
    print(
        f"\n{platform.machine()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}\n"
    )
    print_row(*columns)
    print_row(*["---"] * len(columns))
