#!/usr/bin/env bash
# Python with one GPU: Mesa's lavapipe, a Vulkan driver that computes on the CPU.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
tools=$project/.tools
if [ ! -e "$tools/vulkan/ready" ]; then
  echo "error: the software GPU is not installed. Run tests/devices/install.sh" >&2
  exit 1
fi

export LD_LIBRARY_PATH=$tools/vulkan/lib PYTHONPATH=$tools/onnxruntime-webgpu
export VK_ICD_FILENAMES=${VK_ICD_FILENAMES:-$tools/vulkan/share/vulkan/icd.d/lvp_icd.x86_64.json}
exec "$project/.venv/bin/python" "$@"
