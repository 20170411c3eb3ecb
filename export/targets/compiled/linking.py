"""Compiling the C functions and linking a library, with the tools that Zig bundles."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import ziglang

from export.targets.compiled.platforms import Platform
from runtime.errors import EngineError

_ZIG = Path(ziglang.__file__).with_name("zig")
_ANDROID_PAGE = 16384  # Google Play asks for segments aligned to this
_WASM_STACK = 16384
# If one object has this note, GNU ld warns of those that lack it, as all of GCC's firmware does.
_WITHOUT_STACK_NOTE = "SECTIONS { /DISCARD/ : { *(.note.GNU-stack) } }"


def zig(folder: Path, *arguments: str) -> None:
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder / "cache"))
    done = subprocess.run(
        [_ZIG, *arguments],
        cwd=folder,
        env=os.environ | caches,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise EngineError(
            f"zig {arguments[0]} failed: {done.stderr.strip()[:600]}. "
            "Check that the temporary folder has room, or try another version of ziglang"
        )


def compile_c(folder: Path, platform: Platform, source: str) -> str:
    """Gives the object's name."""
    output = Path(source).with_suffix(".o").name
    is_bare = platform.triple.startswith(("thumb", "wasm"))
    options = ["-std=c23", "-Os", "-ffreestanding", "-fno-stack-protector", "-fvisibility=hidden"]
    options += ["-nostdinc", "-isystem", str(_ZIG.with_name("lib") / "include"), "-fno-ident"]
    options += ["-fno-jump-tables"]  # a table of pointers would need a writable page
    options += [] if is_bare or platform.form == "dll" else ["-fPIC"]
    if platform.triple.startswith("thumb"):
        options += [f"-mcpu={platform.kernels[-1].cpu}", "-fno-unwind-tables"]
    zig(folder, "clang", f"--target={platform.triple}", *options, "-c", source, "-o", output)
    return output


def link(folder: Path, platform: Platform, name: str, objects: Sequence[str]) -> dict[str, bytes]:
    """The library's files by their paths. Every linker here refuses an undefined symbol."""
    file = Path(platform.path.format(name)).name
    if platform.form == "so":
        page = ["-z", f"max-page-size={_ANDROID_PAGE}", "-z", "noexecstack", "--hash-style=both"]
        shared = ["-shared", "-Bsymbolic", "--no-undefined", "--discard-all", "-soname", file]
        zig(folder, "ld.lld", *shared, *page, *objects, "-o", file)
    elif platform.form == "wasm":
        exports = ["--no-entry", "--export-dynamic", "--export=__heap_base", "--strip-all"]
        zig(folder, "wasm-ld", *exports, "-z", f"stack-size={_WASM_STACK}", *objects, "-o", file)
    elif platform.form == "dll":
        options = ["-dll", "-noentry", "-nodefaultlib", "-Brepro", f"-implib:{name}.lib"]
        zig(folder, "lld-link", *options, *objects, f"-out:{file}")
    elif "apple" in platform.triple:
        is_static = platform.form == "a"
        _link_apple(folder, platform, objects, "trial.dylib" if is_static else file)
        if is_static:
            zig(folder, "ar", "rcsD", "--format=darwin", file, *objects)
    else:  # one object, which has the ABI attributes of the first
        zig(folder, "ld.lld", "--entry=0", *objects, "-o", "trial.elf")
        (folder / "script.ld").write_text(_WITHOUT_STACK_NOTE)
        zig(folder, "ld.lld", "--relocatable", "--script=script.ld", *objects, "-o", "all.o")
        zig(folder, "ar", "rcsD", "--format=gnu", file, "all.o")
    return {path: (folder / Path(path).name).read_bytes() for path in platform.paths(name)}


def _link_apple(folder: Path, platform: Platform, objects: Sequence[str], file: str) -> None:
    target = (
        platform.triple.replace("arm64", "aarch64").replace("-apple", "").replace("os1", "os.1")
    )
    options = ["-dynamic", "-fno-compiler-rt", "-fno-ubsan-rt", "-fstrip", "-target", target]
    options += ["-install_name", f"@rpath/{file}", f"-femit-bin={file}"]
    zig(folder, "build-lib", *options, *objects)
