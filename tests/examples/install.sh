#!/bin/sh
# Installs what the tests marked `devices` in this folder need. Run again, it only checks.
set -eu
cd "$(dirname "$0")/../.."
PYTHON=${PYTHON:-.venv/bin/python}

missing=
for pair in chromium:chromium npm:npm javac:default-jdk-headless cc:gcc make:make; do
  command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
  [ "$(id -u)" = 0 ] && as_root= || as_root=sudo
  $as_root apt-get update -qq
  # shellcheck disable=SC2086
  $as_root apt-get install -y -qq --no-install-recommends $missing
fi

npm install --prefix examples/browser --ignore-scripts --no-audit --no-fund --loglevel error
npm install --prefix .tools/javascript --ignore-scripts --no-audit --no-fund --loglevel error \
  typescript vite@6

for package in playwright sherpa-onnx; do
  if [ ! -e ".tools/$package/ready" ]; then
    "$PYTHON" -m pip install --quiet --upgrade --target ".tools/$package" "$package"
    touch ".tools/$package/ready"
  fi
done

if [ ! -e .tools/onnxruntime-cpp/lib/libonnxruntime.so ]; then
  micromamba create --quiet --yes --prefix "$PWD/.tools/onnxruntime-cpp" --channel conda-forge \
    'onnxruntime-cpp=*=*cpu'
fi
