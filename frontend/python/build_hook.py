"""Builds the compiler with make, and puts it into the wheel."""

import os
import pathlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

CJSON = "libcjson.so.1"
CJSON_NOTICE = pathlib.Path("/usr/share/doc/libcjson1/copyright")


def find_cjson() -> pathlib.Path:
    query = [*os.environ.get("CC", "cc").split(), f"-print-file-name={CJSON}"]
    return pathlib.Path(subprocess.check_output(query, text=True).strip()).resolve()


def check_tools() -> None:
    missing = [
        tool for tool in ("make", os.environ.get("CC", "cc").split()[0], "flex", "bison") if not shutil.which(tool)
    ]
    if missing or not find_cjson().exists():
        sys.exit(
            f"Building fp8c needs {', '.join(missing) or 'cJSON'}. "
            "On Debian or Ubuntu: apt-get install make gcc flex bison libcjson-dev"
        )


def platform_tag(binaries: list[pathlib.Path]) -> str:
    """It names the newest glibc whose symbols they use. The compiler holds the runtime, which each model links."""
    platform = sysconfig.get_platform().replace("-", "_")
    minors = [int(minor) for path in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes())]
    if not minors:
        return platform
    # pip knows no manylinux tag before 2.17 on most machines.
    return platform.replace("linux", f"manylinux_2_{max(17, *minors)}")


class Compiler(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_tools()
        self.folder = tempfile.TemporaryDirectory()
        # An editable install uses the checkout's own build.
        build = pathlib.Path(self.root, "build") if version == "editable" else pathlib.Path(self.folder.name)
        headers = (pathlib.Path(entry, "nvidia/cu13") for entry in sys.path)
        settings = [f"CUDA_HOME={folder}" for folder in headers if (folder / "include/cuda.h").exists()][:1]
        if version != "editable":
            settings += [f"BUILD={build}", "CFLAGS=-O2", "LDFLAGS=-s -Wl,-rpath,'$$ORIGIN'"]
            files = {build / "fp8c": "fp8c", find_cjson(): CJSON, CJSON_NOTICE: "cJSON-copyright"}
            build_data["force_include"] |= {
                str(path): f"fp8c_command/bin/{name}" for path, name in files.items() if name == "fp8c" or path.exists()
            }
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", *settings], cwd=self.root, check=True)
        tag = platform_tag([build / "fp8c", find_cjson()])
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")
