"""Builds the kernels: one source, compiled for each instruction set and precision."""

import os
import sysconfig
from functools import cache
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
OPTIMIZE = ["/O2"] if MSVC else ["-O3", "-g0", "-ffp-contract=fast", "-fno-wrapv", *SANITIZER]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}
BUILD = Path("build", "checked" if CHECKED else "cython")


@cache
def translated(source: str) -> bytes:
    """The C code, which is the same for every variant."""
    [extension] = cythonize(
        Extension(f"lightning_rvsml.measures.kernels.{source}", [f"kernels/{source}.pyx"]),
        build_dir=str(BUILD),
        compiler_directives=DIRECTIVES,
    )
    return Path(extension.sources[0]).read_bytes()


def kernel(variant: str, bits: int) -> Extension:
    source, width, flags = VARIANTS[variant]
    name = f"{variant}_float{bits}"
    # A copy each, because an object file is named after its source.
    code, copy = translated(source), BUILD / f"{name}.c"
    if not copy.exists() or copy.read_bytes() != code:
        copy.write_bytes(code)
    macros = {
        "RVSML_BYTES": str(width),
        "RVSML_DOUBLE": str(int(bits == 64)),
        f"PyInit_{source}": f"PyInit_{name}",
    }
    return Extension(
        f"lightning_rvsml.measures.kernels.{name}",
        [copy.as_posix()],
        define_macros=list(macros.items()),
        extra_compile_args=OPTIMIZE + flags,
        extra_link_args=SANITIZER,
        include_dirs=["kernels"],
        depends=["kernels/simd.h"],
    )


setup(
    packages=[*find_packages(include=["lightning_rvsml*"]), "lightning_rvsml.configs"],
    package_dir={"lightning_rvsml.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi", "*.npz", "*/*.txt", "*/*/*.txt", "*.yaml", "*/*.yaml"]},
    include_package_data=False,
    ext_modules=[kernel(variant, bits) for variant in VARIANTS for bits in (32, 64)],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
