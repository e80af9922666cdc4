"""Makes each distinct library once a run, however many tests and workers ask for it."""

import fcntl
import hashlib
import os
import pathlib
import re
import shutil

COMMENT = re.compile(r"^\s*//.*\n", re.MULTILINE)


def digest(*texts):
    """Comment lines are left out: in generated code they name the source file, and they change no library."""
    return hashlib.sha256("\0".join(COMMENT.sub("", text) for text in texts).encode()).hexdigest()


def build_once(key, library, build):
    """`build` writes `library`. The first worker with a key calls it; the others wait, and get a copy."""
    kept = pathlib.Path(os.environ["FP8C_TEST_BUILDS"], f"{key}.so")
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if kept.exists():
            shutil.copy(kept, library)
        else:
            build()
            shutil.copy(library, kept)
