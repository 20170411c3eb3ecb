"""The systems that a library is built for, and the kernels that it holds on each."""

import platform
import sys
from dataclasses import dataclass
from typing import Literal

from export.targets.compiled.codegen import Kernel
from runtime.engines.native import instructions
from runtime.errors import InputError

_AVX2 = "+avx2,+fma"
_X86 = (
    Kernel(instructions.AVX512_VNNI, "x86-64", "+avx512vnni,+avx512bw,+avx512dq,+avx512vl"),
    Kernel(instructions.AVX_VNNI, "x86-64", f"{_AVX2},+avxvnni"),
    Kernel(instructions.AVX2, "x86-64", _AVX2),
    Kernel(instructions.SSE2, "x86-64"),
)
_ARM = (
    Kernel(instructions.ARM_DOT, "generic", "+dotprod"),
    Kernel(instructions.PORTABLE, "generic"),
)
_APPLE_SILICON = (Kernel(instructions.ARM_DOT, "apple-m1"),)


@dataclass(frozen=True)
class Platform:
    triple: str
    form: Literal["so", "dylib", "dll", "wasm", "a"]
    path: str  # below the output folder, with {} for the library's name
    kernels: tuple[Kernel, ...]  # the fastest first; the last runs on every CPU
    rows: int = 16  # that share a read of the weights, each with its own scratch space
    jni: bool = False

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    def paths(self, name: str) -> list[str]:
        """A DLL comes with its import library."""
        return [self.path.format(name)] + [f"{name}.lib"] * (self.form == "dll")


_LINUX_X64 = Platform("x86_64-unknown-linux-gnu", "so", "lib{}.so", _X86)
_LINUX_ARM64 = Platform("aarch64-unknown-linux-gnu", "so", "lib{}.so", _ARM)
_MACOS = Platform("arm64-apple-macos11.0", "dylib", "lib{}.dylib", _APPLE_SILICON)
_WINDOWS = Platform("x86_64-pc-windows-gnu", "dll", "{}.dll", _X86)
_HOSTS = {
    ("linux", "x86_64"): _LINUX_X64,
    ("linux", "aarch64"): _LINUX_ARM64,
    ("darwin", "arm64"): _MACOS,
    ("darwin", "x86_64"): Platform("x86_64-apple-macos11.0", "dylib", "lib{}.dylib", _X86),
    ("win32", "AMD64"): _WINDOWS,
}
HOST = _HOSTS.get((sys.platform, platform.machine()))


def _cortex_m(architecture: str, kernel: Kernel) -> tuple[Platform]:
    return (Platform(f"{architecture}-unknown-none-eabihf", "a", "lib{}.a", (kernel,), rows=1),)


TARGETS: dict[str, tuple[Platform, ...]] = {
    "host": (HOST,) if HOST else (),
    "linux-x64": (_LINUX_X64,),
    "linux-arm64": (_LINUX_ARM64,),
    "macos": (_MACOS,),
    "windows": (_WINDOWS,),
    "wasm": (
        Platform(
            "wasm32-unknown-unknown",
            "wasm",
            "{}.wasm",
            (Kernel(instructions.WASM_SIMD, "generic", "+simd128"),),
        ),
    ),
    "android": (
        Platform(
            "aarch64-unknown-linux-android21", "so", "jniLibs/arm64-v8a/lib{}.so", _ARM, jni=True
        ),
        Platform("x86_64-unknown-linux-android21", "so", "jniLibs/x86_64/lib{}.so", _X86, jni=True),
    ),
    # iPhones before the 11 have no dot product, and only their libc could tell.
    "ios": (
        Platform(
            "arm64-apple-ios13.0", "a", "ios/lib{}.a", (Kernel(instructions.PORTABLE, "apple-a7"),)
        ),
        Platform("arm64-apple-ios14.0-simulator", "a", "ios-simulator/lib{}.a", _APPLE_SILICON),
    ),
    "cortex-m4": _cortex_m("thumbv7em", Kernel(instructions.ARM_DSP, "cortex-m4")),
    "cortex-m55": _cortex_m("thumbv8.1m.main", Kernel(instructions.HELIUM, "cortex-m55")),
}


def platforms_of(target: str) -> tuple[Platform, ...]:
    if not TARGETS.get(target):
        choices = ", ".join(name for name, platforms in TARGETS.items() if platforms)
        raise InputError(f"no library is built for the target {target!r}. Choose {choices}")
    return TARGETS[target]
