"""setuptools' build backend, with the kernels' machine code added to a wheel.

An editable install and a source archive compile nothing, and need none of the libraries.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

# The dependencies that `gpq.engine._shipping` imports.
LIBRARIES = {
    *("joblib", "lazy-loader", "llvmlite", "numba", "numpy"),
    *("platformdirs", "scikit-learn", "scipy", "threadpoolctl"),
}
_CAN_SHIP = sys.platform == "linux" and platform.machine() == "x86_64" and sys.maxsize > 2**32


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Within the project's own bounds, so that the build gets the versions that an install gets."""
    if not _CAN_SHIP:
        return []
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    needed = [r for r in project["dependencies"] if re.split(r"[^\w-]", r)[0] in LIBRARIES]
    return [*needed, "wheel>=0.40"]


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    name = build_meta.build_wheel(wheel_directory, config_settings, metadata_directory)
    if not _CAN_SHIP:
        return name
    plain = Path(wheel_directory, name).resolve()
    try:
        with tempfile.TemporaryDirectory() as folder:
            name = _with_kernels(plain, Path(folder))
    except subprocess.CalledProcessError:
        print("warning: gpq's kernels are left to be compiled on first use.", file=sys.stderr)
    else:
        plain.unlink()
    return name


def _with_kernels(plain: Path, folder: Path) -> str:
    """Write a wheel for this Python and platform beside the plain one, and return its name."""
    _python("wheel", "unpack", plain, "--dest", folder)
    (root,) = folder.iterdir()
    # Code made under the builder's own settings of numba would serve nobody else.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    variables["GPQ_CACHE_DIR"] = str(folder / "cache")
    _python("gpq.engine._shipping", cwd=root, env=variables)

    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}{sys.abiflags}-linux_x86_64"
    (description,) = root.glob("*.dist-info/WHEEL")
    text = description.read_text().replace("Root-Is-Purelib: true", "Root-Is-Purelib: false")
    description.write_text(text.replace("py3-none-any", tag))
    _python("wheel", "pack", root, "--dest-dir", plain.parent)
    return plain.name.replace("py3-none-any", tag)


def _python(module: str, *arguments: str | Path, **options: Any) -> None:
    subprocess.run([sys.executable, "-B", "-m", module, *arguments], check=True, **options)
