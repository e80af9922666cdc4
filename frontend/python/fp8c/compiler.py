"""Runs the compiler, through a disk cache that any number of processes can share."""

import fcntl
import functools
import hashlib
import os
import pathlib
import struct
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import fp8c_command
from fp8c.command import CompileError, run_command
from fp8c.tables import tables

READ_FILES = "--tuning=", "--rules="
PATH_FLAGS = *READ_FILES, "--dump-kernels=", "--report="
OWN_FLAGS = (
    "--recipe",
    "--graph",
    "--train",
    "--accumulate",
    "--keep-casts",
    "--target",
    "--emit",
    "--help",
    "--version",
    "--list-passes",
)
SETTLED: dict[Any, Any] = {}  # The runner for each kind of call. They hold builds, and are forgotten with those.
_MAKING_FOLDER = threading.Lock()  # functools.cache lets two threads make one each, and then deletes one in use.


class Program(NamedTuple):
    """A graph to compile, for whichever device and gradients a call turns out to need."""

    file_name: str  # For diagnostics.
    source: str
    flags: tuple[str, ...]
    inputs: tuple[str, ...]


def checked_flags(flags: Sequence[str], *also_refused: str) -> tuple[str, ...]:
    """The compiler runs in another folder, so paths become absolute."""
    if isinstance(flags, str):
        raise TypeError("flags must be a list of strings")
    for flag in flags:
        if flag.partition("=")[0] in OWN_FLAGS + also_refused or flag.startswith("-o"):
            raise ValueError(f"flags cannot hold {flag}: fp8c settles that from its arguments and the tensors")
        if f"{flag}=" in PATH_FLAGS:
            raise ValueError(f"write {flag} and its path as one flag: {flag}=PATH")
        if flag.startswith(READ_FILES):  # The file may have been edited.
            build.cache_clear()
            SETTLED.clear()
    return tuple(
        f"{name}={os.path.abspath(path)}" if f"{name}=" in PATH_FLAGS else flag
        for flag in flags
        for name, _, path in [flag.partition("=")]
    )


def explains(flag: str) -> bool:
    """Whether the flag only asks for an explanation. It changes no library, and must work even for a cached one."""
    return flag in ("--remarks", "--remarks=json") or flag.startswith("--report=")


def target_for(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    if device.type != "cuda":
        raise ValueError(f"fp8c runs on cuda and cpu, not on {device}")
    major, minor = torch.cuda.get_device_capability(device)
    usable = [architecture for architecture in tables().architectures if architecture <= 10 * major + minor]
    if not usable:
        raise ValueError(f"{device} is sm_{major}{minor}, and FP8 needs sm_{tables().architectures[0]} or later")
    return f"sm_{usable[-1]}"


def is_whole_library(data: bytes) -> bool:
    """dlopen would crash on a truncated library. ELF's section headers come last, so they show that it is whole."""
    if len(data) < 64 or not data.startswith(b"\x7fELF"):
        return False
    start, entry_bytes, entries = struct.unpack_from("<40xQ10xHH", data)
    return bool(start + entry_bytes * entries <= len(data))


@functools.cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fp8c-")


def _cache_folder() -> pathlib.Path:
    """A cache that is switched off, or cannot be written, lasts only as long as the process."""
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("FP8C_CACHE", f"{shared}/fp8c")
    folder = pathlib.Path(root, "models").absolute()
    try:
        if root:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    except OSError:
        pass
    with _MAKING_FOLDER:
        return pathlib.Path(_private_folder().name)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _cached(key: str, make: Callable[[], bytes]) -> str:
    """The first process to ask makes the library while the others wait. Its checksum marks it as whole."""
    path = _cache_folder() / f"{key}.so"
    with path.with_suffix(".sum").open("a+") as checksum:
        fcntl.flock(checksum, fcntl.LOCK_EX)
        checksum.seek(0)
        if not path.exists() or checksum.buffer.read() != digest(path.read_bytes()).encode():
            data = make()
            unfinished = path.with_suffix(".part")
            unfinished.write_bytes(data)
            unfinished.replace(path)
            checksum.truncate(0)
            checksum.write(digest(data))
    return str(path)


def store(library: bytes) -> str:
    """Caches the library under its content's hash. dlopen knows a library by path, and would miss a rewritten file."""
    return _cached(digest(library), lambda: library)


@functools.cache
def _compiler_digest() -> str:
    try:
        return digest(fp8c_command.executable().read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read the compiler, {error.filename}: {error.strerror}") from None


def run_compiler(program: Program, flags: tuple[str, ...]) -> tuple[bytes, str]:
    """Gives the library, and what the compiler printed."""
    with tempfile.TemporaryDirectory(prefix="fp8c-") as folder:
        pathlib.Path(folder, program.file_name).write_text(program.source, "utf-8", "surrogateescape")
        printed = run_command([*flags, "-o", "compiled.so", "--", program.file_name], folder)
        return pathlib.Path(folder, "compiled.so").read_bytes(), printed


@functools.cache
def build(program: Program, device: torch.device, *more_flags: str) -> str:
    """The path of the compiled library."""
    flags = *(flag for flag in program.flags if not explains(flag)), *more_flags, f"--target={target_for(device)}"
    files = [pathlib.Path(flag.partition("=")[2]).read_bytes() for flag in flags if flag.startswith(READ_FILES)]
    key = digest(repr((_compiler_digest(), program.source, flags, files)).encode())
    return _cached(key, lambda: run_compiler(program, flags)[0])
