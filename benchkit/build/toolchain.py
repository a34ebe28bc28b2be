"""A C and C++ cross toolchain for a target, made of zig, where build systems look for one."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchkit import cache
from benchkit.build import aot, errata
from benchkit.config.target import Recipe
from benchkit.config.tools import MUSL

_OLDEST_GLIBC = {"riscv64": "2.27"}
# rustc passes the erratum's flag, which zig refuses and which relink.py gives to the linker in any
# case. It also asks for libgcc, whose unwinder zig has under another name.
# Unless told not to, zig adds debugging data, of its C library too, which would count as size.
_COMPILER = """\
#!/bin/sh
strip=-s
for word; do
  shift
  case $word in
  -Wl,--fix-cortex-a53-843419|--target=*) continue;;
  -lgcc_s) word=-lunwind;;
  -g|-g[1-3]|-ggdb*|-gdwarf*) strip=;;
  esac
  set -- "$@" "$word"
done
exec {command} $strip "$@"
"""
_CMAKE = """\
{system}set(CMAKE_C_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/{prefix}-cc")
set(CMAKE_CXX_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/{prefix}-c++")
set(CMAKE_AR "${{CMAKE_CURRENT_LIST_DIR}}/{prefix}-ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${{CMAKE_CURRENT_LIST_DIR}}/{prefix}-ranlib" CACHE FILEPATH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
"""


@dataclass(frozen=True)
class Toolchain:
    recipe: Recipe
    libc: str | None = None  # as a tool has it
    is_native: bool = False  # for this very machine, with its own libraries

    @property
    def triple(self) -> str:
        """As Rust spells it."""
        if self.libc is None or self.recipe.platform.system != "linux":
            return self.recipe.triple
        return re.sub("musl|gnu", MUSL if self.libc == MUSL else "gnu", self.recipe.triple)

    @property
    def _needs_compiler_fix(self) -> bool:
        return errata.needs_compiler_fix(self.triple, self.recipe.cpu)

    @property
    def _flags(self) -> list[str]:
        platform, flags = self.recipe.platform, ["-fno-sanitize=undefined"]  # zig's default at -O0
        # The flag lasts if a build chooses its own -mcpu. The feature also reaches zig's libraries.
        flags += [errata.COMPILER_FLAG] * self._needs_compiler_fix
        feature = errata.ZIG_FEATURE * self._needs_compiler_fix
        if self.is_native and self.libc is None:
            return [f"-mcpu=native{feature}", *flags] if feature else flags
        triple = aot.zig_triple(platform)
        if "gnu" in self.triple:
            version = self.libc or _OLDEST_GLIBC.get(platform.arch, "2.17")
            triple = f"{triple.replace(MUSL, 'gnu')}.{version}"
        cpu = "baseline" if "generic" in self.recipe.cpu else self.recipe.cpu.replace("-", "_")
        return ["-target", triple, f"-mcpu={cpu}{feature}", *flags]

    def environment(self) -> dict[str, str]:
        """The compilers are scripts on PATH, since build systems take CC for one plain word."""
        folder, prefix = self._written()
        names = {"CC": "cc", "CXX": "c++", "AR": "ar", "RANLIB": "ranlib"}
        found = {variable: f"{prefix}-{tool}" for variable, tool in names.items()}
        found |= {
            "PATH": os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)]),
            "CMAKE_TOOLCHAIN_FILE": str(folder / "toolchain.cmake"),
            "ZIG_GLOBAL_CACHE_DIR": str(cache.folder("zig")),
            "ZIG_LOCAL_CACHE_DIR": str(cache.folder("zig")),
            "CARGO_BUILD_TARGET": self.triple,
            "HOST_CC": "cc",  # for Cargo's build scripts, which run here
            "HOST_CXX": "c++",
        }
        cargo = f"CARGO_TARGET_{re.sub('[-.]', '_', self.triple).upper()}"
        if MUSL in self.triple:  # Rust brings its own, whose start-up code would clash with zig's
            found[f"{cargo}_LINKER"] = "rust-lld"
        elif not (self.is_native and self.libc is None and shutil.which("cc")):
            found[f"{cargo}_LINKER"] = found["CC"]
        if options := self._rust_options():
            found[f"{cargo}_RUSTFLAGS"] = " ".join(f"-C {each}" for each in options)
        return found

    def _rust_options(self) -> list[str]:
        is_static = MUSL in self.triple
        options = ["target-feature=+crt-static", "link-self-contained=yes"] if is_static else []
        if self._needs_compiler_fix:
            options.append(f"target-feature={errata.LLVM_FEATURE}")
        if errata.needs_linker_fix(self.triple):  # rust-lld is run directly, and others through cc
            options.append(f"link-arg={'' if is_static else '-Wl,'}{errata.LINKER_FLAG}")
        return options

    def _written(self) -> tuple[Path, str]:
        platform, prefix = self.recipe.platform, f"benchkit-{self.recipe.platform.arch}"
        system = f"set(CMAKE_SYSTEM_NAME {platform.system.capitalize()})\n"
        system += f"set(CMAKE_SYSTEM_PROCESSOR {platform.arch})\n"
        files = {
            "toolchain.cmake": _CMAKE.format(system=system * (not self.is_native), prefix=prefix)
        }
        for tool in ("cc", "c++"):
            command = shlex.join([*aot.zig_compiler(platform, tool), *self._flags])
            files[f"{prefix}-{tool}"] = _COMPILER.format(command=command)
        for tool in ("ar", "ranlib"):
            files[f"{prefix}-{tool}"] = f'#!/bin/sh\nexec {shlex.join([aot.zig(), tool])} "$@"\n'
        folder = cache.folder("toolchains", cache.key_of(files)[:16])
        for name, text in files.items():
            if not (folder / name).exists():
                with cache.scratch_file(folder) as partial:
                    partial.write_text(text)
                    partial.chmod(0o755)
                    partial.replace(folder / name)
        return folder, prefix
