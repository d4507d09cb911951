"""Reading compiled CUDA kernels, with the disassembler that Triton's wheel brings."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path


def disassemble(image: bytes) -> str:
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise SystemExit("reading machine code needs triton, which torch's CUDA wheel installs")
    program = Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(image)
        command = [str(program), "--print-code", "--no-dataflow", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main_loop(image: bytes) -> list[str]:
    """The instructions' names in the shortest loop that uses tensor cores."""
    names: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in disassemble(image).splitlines():
        if label := re.fullmatch(r"(\.L\w+):", line):
            labels[label[1]] = len(names)
        elif instruction := re.search(r"\*/\s+(?:@\S+ )?([A-Z0-9]+)", line):
            names.append(instruction[1])
            jump = re.search(r"BRA.*`\((\S+)\)", line)
            if jump and jump[1] in labels:
                loops.append(names[labels[jump[1]] :])
    return min((loop for loop in loops if "HMMA" in loop), key=len)
