"""--remarks and --report, for a program that is first built when it is called."""

import functools
import json
import os
import re
import sys

import torch

from fp8c.compiler import Program, digest, explains, run_compiler, target_for
from fp8c.origin import Origin


@functools.cache
def _remarks(program: Program, flags: tuple[str, ...]) -> str:
    return run_compiler(program, (*flags, "--remarks=json"))[1]


def _print_remarks(program: Program, flags: tuple[str, ...], origin: Origin, as_json: bool) -> None:
    for remark in json.loads(_remarks(program, flags)):
        place = origin.place(remark["file"], remark["line"]) if "line" in remark else origin.label or program.file_name
        remark |= {"place": place, "text": origin.renamed(remark["text"])}
        verb = "saves" if remark["kind"] == "applied" else "costs"
        cost = f" [{verb} {remark['bytes']} bytes]" if "bytes" in remark else ""
        text = f"{place}: {remark['kind']}: {remark['pass']}: {remark['text']}{cost}"
        print(json.dumps(remark) if as_json else text, file=sys.stdout if as_json else sys.stderr)


_REPORTED: set[tuple[Program, tuple[str, ...], str]] = set()


def _write_report(program: Program, flags: tuple[str, ...], origin: Origin, folder: str) -> None:
    """Equal layers share a page, which is named for the first."""
    if (program, flags, folder) in _REPORTED:
        return
    os.makedirs(folder, exist_ok=True)
    name = re.sub(r"[^\w.-]", "_", origin.label or program.file_name)
    path = os.path.join(folder, f"{name}-{digest(repr((program, flags)).encode())[:8]}.html")
    run_compiler(program._replace(source=origin.annotated(program.source)), (*flags, f"--report={path}"))
    _REPORTED.add((program, flags, folder))


@functools.cache
def explain(program: Program, device: torch.device, training_flags: tuple[str, ...], origin: str) -> None:
    flags = *(flag for flag in program.flags if not explains(flag)), *training_flags, f"--target={target_for(device)}"
    for name, _, value in (flag.partition("=") for flag in program.flags if explains(flag)):
        if name == "--report":
            _write_report(program, flags, Origin.decode(origin), value)
        else:
            _print_remarks(program, flags, Origin.decode(origin), value == "json")
