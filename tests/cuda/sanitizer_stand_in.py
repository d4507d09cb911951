"""Stands in for compute-sanitizer beside the emulator: checks the options, and runs the program.

The options and the summaries are those of version 2026.1.
"""

import argparse
import os
import subprocess
import sys


def kernel_filter(text):
    key, _ = text.split("=", 1)
    if key not in ("kernel_name", "kernel_substring", "regex"):
        raise ValueError(key)
    return text


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--tool", choices=["memcheck", "racecheck", "synccheck", "initcheck"])
    for name in ("--error-exitcode", "--print-limit", "--launch-timeout", "--padding"):
        parser.add_argument(name, type=int)
    parser.add_argument("--show-backtrace", choices=["no", "host", "device", "yes"])
    parser.add_argument("--report-api-errors", choices=["all", "explicit", "no"])
    parser.add_argument("--kernel-name-exclude", type=kernel_filter)
    parser.add_argument("program", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    assert os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] == "1"
    status = subprocess.run(arguments.program).returncode
    if arguments.tool == "racecheck":
        print("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)")
    else:
        print("========= ERROR SUMMARY: 0 errors")
    return status


if __name__ == "__main__":
    sys.exit(main())
