"""Reads HDF5 in a child process, since the C library can crash or hang on a damaged file.

The child runs this file as a script, so it imports nothing from the project.
"""

import io
import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Contents:
    groups: dict[str, dict[str, list[str]]]  # path ("" for the root) -> attribute -> its strings
    arrays: dict[str, NDArray[Any]]


def read_hdf5(data: bytes) -> Contents:
    """Every group and array. Raises ValueError for a damaged file or one that points outside."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", __file__],
            input=data,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ValueError("the HDF5 library hangs on it") from None
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(last_words or "the HDF5 library crashes on it")
    header, _, packed = child.stdout.partition(b"\n")
    groups, paths = json.loads(header)
    stream = io.BytesIO(packed)
    return Contents(groups, {path: np.load(stream) for path in paths})


def _strings(value: Any) -> list[str]:
    return [item.decode() if isinstance(item, bytes) else str(item) for item in np.ravel(value)]


def _unpack(data: bytes) -> bytes:
    file = h5py.File(io.BytesIO(data), "r")
    links: dict[str, Any] = {"": h5py.HardLink()}
    file.visititems_links(links.__setitem__)
    groups, paths, packed = {}, [], io.BytesIO()
    for path, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{path} is a link, which Keras never writes")
        item = file["/" + path]
        path = path.replace("\\", "/")  # some releases of Keras 2 on Windows
        # All are read, wanted or not, so that Keras later meets no byte that was not tried here.
        attributes = {name: _strings(value) for name, value in item.attrs.items()}
        if isinstance(item, h5py.Group):
            groups[path] = attributes
            continue
        # A filter would make HDF5 look for a plug-in; the other two read other files.
        if item.external or item.is_virtual or item.id.get_create_plist().get_nfilters():
            raise ValueError(f"{path} is stored elsewhere or filtered, which Keras never does")
        if packed.tell() + item.nbytes > 2 * len(data):
            raise ValueError(f"{path} claims to be larger than the file")
        paths.append(path)
        np.save(packed, item[()], allow_pickle=False)
    return json.dumps([groups, paths]).encode() + b"\n" + packed.getvalue()


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_unpack(sys.stdin.buffer.read()))
    except Exception as error:  # h5py lets errors of any type through
        sys.exit(" ".join(str(error).split()))
