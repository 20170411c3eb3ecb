#!/usr/bin/env bash
# Python on an emulated Arm CPU: the one that QEMU_CPU names, or a Cortex-A76.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
tools=$project/.tools/aarch64
cpu=${QEMU_CPU:-cortex-a76}
case $cpu in
  cortex-a76) part=0xd0b features="fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp" ;;
  cortex-a53) part=0xd03 features="fp asimd aes pmull sha1 sha2 crc32" ;;
  *) echo "error: QEMU_CPU is $cpu. Choose cortex-a76 or cortex-a53" >&2; exit 2 ;;
esac

# The engines and LLVM choose their kernels by /proc/cpuinfo, which qemu leaves as the host's.
# So each CPU has a root of its own, with that file.
root=$tools/$cpu
if [ ! -e "$root/proc/cpuinfo" ]; then
  mkdir -p "$root/proc"
  ln -sfn ../root/lib "$root/lib"
  ln -sfn ../root/usr "$root/usr"
  for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor $core Features "$features" "CPU implementer" 0x41 \
      "CPU architecture" 8 "CPU variant" 0x0 "CPU part" $part "CPU revision" 0
    echo
  done >"$root/proc/cpuinfo"
fi

export PYTHONHOME=$tools/root/usr PYTHONPATH=$project:$tools/packages
export LD_LIBRARY_PATH=$tools/root/lib/aarch64-linux-gnu:$tools/root/usr/lib/aarch64-linux-gnu
export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$tools/numba}
# -0 makes this script sys.executable, so that Python's own subprocesses are emulated too.
exec "$tools/root/usr/bin/qemu-aarch64-static" -cpu "$cpu" -L "$root" \
  -0 "$project/tests/devices/aarch64.sh" \
  "$tools/root/usr/bin/python3.11" "$@"
