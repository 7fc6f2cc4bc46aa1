"""Run the CUDA tests and every GPU row of `benchmarks.speed` within five minutes.

    python -m benchmarks.gpu [--basiclfsr CHECKOUT] [--dry-run]

Each job is a process with its own timeout, so one that fails or hangs loses only its own rows.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.baselines import NETWORKS

REPOSITORY_ROOT = Path(__file__).parents[1]
TIMEOUT_SECONDS = {"tests": 75, "testing": 35, "training": 70}


def run_job(name: str, argv: list[str], timeout: float) -> bool:
    """Run Python with `argv` for at most `timeout` seconds, and return whether it succeeded.

    The job inherits stdout, so its output is kept even if it is killed.
    """
    print(f"\n## {name}", flush=True)
    try:
        process = subprocess.run([sys.executable, *argv], cwd=REPOSITORY_ROOT, timeout=timeout)
    except subprocess.TimeoutExpired:
        print(f"FAILED: {name} timed out after {timeout:g} s", flush=True)
        return False
    if process.returncode:
        print(f"FAILED: {name} exited with status {process.returncode}", flush=True)
    return not process.returncode


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--basiclfsr", type=Path, metavar="CHECKOUT", help="default: the reference code"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="tiny workloads on the CPU; times are meaningless"
    )
    args = parser.parse_args(argv)
    if not (args.dry_run or torch.cuda.is_available()):
        parser.error("no CUDA device is available; --dry-run checks the benchmark on the CPU")
    flags = ["--dry-run", "--size", "16", "16"] if args.dry_run else ["--device", "cuda"]
    flags += ["--basiclfsr", str(args.basiclfsr.resolve())] if args.basiclfsr else []
    timeout_factor = 10 if args.dry_run else 1
    pytest_argv = ["-m", "pytest", "-m", "gpu", *(["--collect-only"] if args.dry_run else [])]
    results = [run_job("CUDA tests", pytest_argv, timeout_factor * TIMEOUT_SECONDS["tests"])]
    for section in ("testing", "training"):
        for network in NETWORKS:
            job_argv = ["-m", "benchmarks.speed", "--only", section, "--networks", network, *flags]
            timeout = timeout_factor * TIMEOUT_SECONDS[section]
            results.append(run_job(f"{network}, {section}", job_argv, timeout))
    if not all(results):
        raise SystemExit(f"{results.count(False)} of {len(results)} jobs failed")


if __name__ == "__main__":
    main()
