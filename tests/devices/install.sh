#!/usr/bin/env bash
# Installs what the `devices` tests here and in tests/export/library need. For Debian 12 on x86-64.
# Each part under .tools is installed once; delete its folder to install it again.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$PWD/.venv/bin/python
constraints=$PWD/constraints.txt

pip_into() {
  "$python" -m pip install --quiet --no-compile --target "$@"
}

# A GPU in software. LiteRT refuses the older lavapipe that Debian has.
vulkan() {
  if ! command -v micromamba >/dev/null; then
    echo "error: micromamba is not on PATH, and the software GPU comes from conda-forge." \
      "Install micromamba, then run this again" >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    mesa-lavapipe libvulkan-loader
}

# ONNX Runtime with a provider that runs on that GPU.
onnxruntime-webgpu() {
  pip_into "$1" --no-deps onnxruntime-webgpu==1.27.0
}

# qemu, and Python with the three engines for 64-bit Arm. apt keeps its lists in our folder and
# only downloads, so this needs no root and leaves the system's packages as they are.
aarch64() {
  mkdir -p "$1"/apt/{lists,archives}/partial "$1/root"
  touch "$1/apt/status"
  local apt=(apt-get -qq -o "Dir::State=$1/apt" -o "Dir::State::status=$1/apt/status"
    -o "Dir::Cache=$1/apt" -o APT::Architectures::=arm64 -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    qemu-user-static python3.11:arm64 libstdc++6:arm64
  for package in "$1"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$1/root"; done
  rm -r "$1/apt"

  pip_into "$1/packages" --constraint "$constraints" --only-binary :all: --python-version 3.11 \
    --platform=manylinux{2014,_2_27,_2_28}_aarch64 \
    numpy numba onnxruntime ai-edge-litert pytest hypothesis
  # Compiling to bytecode is far quicker here than under emulation.
  "$python" -m compileall -qq "$1/packages" "$1/root/usr/lib/python3.11" || true
}

# For the compiled libraries: a JDK, emulators, GNU's tools for Cortex-M, and a loader for Arm.
missing=()
for pair in javac:default-jdk-headless qemu-aarch64-static:qemu-user-static \
  qemu-system-arm:qemu-system-arm arm-none-eabi-gcc:gcc-arm-none-eabi \
  /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1:libc6-arm64-cross; do
  command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
if ((${#missing[@]})); then
  [ "$(id -u)" = 0 ] && as_root= || as_root=sudo
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

for part in vulkan onnxruntime-webgpu aarch64; do
  folder=$PWD/.tools/$part
  if [ ! -e "$folder/ready" ]; then
    echo "installing $part" >&2
    rm -rf "$folder"
    "$part" "$folder"
    touch "$folder/ready"
  fi
done
