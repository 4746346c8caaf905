"""Builds the kernels: one source, compiled for each instruction set and precision."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

PLATFORM = sysconfig.get_platform()
MSVC = PLATFORM.startswith("win")
CHECKED = bool(os.environ.get("RVSML_CHECKED_BUILD"))

# Name: (source, bytes in a vector, compiler flags).
VARIANTS = {"scalar": ("plans", 0, []), "baseline": ("distances", 16, [])}
if PLATFORM.endswith("x86_64") and not MSVC:
    VARIANTS["avx2"] = ("distances", 32, ["-mavx2", "-mfma"])
    VARIANTS["avx512"] = ("distances", 64, ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"])

SANITIZER = ["-fsanitize=address", "-g"] if CHECKED else []
OPTIMIZE = ["/O2"] if MSVC else ["-O3", "-g0", "-ffp-contract=fast", *SANITIZER]


def kernel(variant: str, bits: int) -> Extension:
    source, width, flags = VARIANTS[variant]
    name = f"{variant}_float{bits}"
    directives = {
        "language_level": 3,
        "boundscheck": CHECKED,
        "wraparound": False,
        "cdivision": True,
        "initializedcheck": False,
        "auto_pickle": False,
    }
    # A folder each, because the C file is named after the source that the variants share.
    folder = Path("build", "checked" if CHECKED else "cython", name)
    [extension] = cythonize(
        Extension(f"lightning_rvsml._kernels.{name}", [f"kernels/{source}.pyx"]),
        build_dir=str(folder),
        compiler_directives=directives,
    )
    # Set afterwards: cythonize would give every variant of a source the first one's settings.
    extension.define_macros = [("RVSML_BYTES", str(width)), ("RVSML_DOUBLE", str(int(bits == 64)))]
    extension.extra_compile_args = OPTIMIZE + flags
    extension.extra_link_args = SANITIZER
    extension.include_dirs, extension.depends = ["kernels"], ["kernels/simd.h"]
    return extension


setup(
    packages=[*find_packages(include=["lightning_rvsml*"]), "lightning_rvsml.configs"],
    package_dir={"lightning_rvsml.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi", "*.npz", "*/*.txt", "*.yaml", "*/*.yaml"]},
    include_package_data=False,
    ext_modules=[kernel(variant, bits) for variant in VARIANTS for bits in (32, 64)],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
