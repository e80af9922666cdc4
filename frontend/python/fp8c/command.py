"""Runs the fp8c command."""

import subprocess
from collections.abc import Sequence

import fp8c_command


class CompileError(RuntimeError):
    """The compiler refused a model. The text is its diagnostic."""


def run_command(words: Sequence[str], folder: str | None = None) -> str:
    """Gives what it printed."""
    try:
        done = subprocess.run(
            [fp8c_command.executable().absolute(), *words],
            cwd=folder,
            env=fp8c_command.environment(),
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CompileError(f"cannot run the compiler, {error.filename}: {error.strerror}") from None
    if done.returncode:
        raise CompileError(done.stderr.strip() or f"the compiler ended with status {done.returncode}")
    return done.stdout
