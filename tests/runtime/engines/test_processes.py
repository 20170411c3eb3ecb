"""A Generator goes to other processes, and compiles whatever state its cache is in."""

import multiprocessing
import os
import pickle
import resource
import shutil
import subprocess
import sys
from operator import methodcaller

import pytest

from runtime import Generator

WRITE = methodcaller("generate_many", ["a", "b"], 30, seed=1)


def test_a_generator_pickles(variant, untrained):
    g = variant(untrained())
    expected, again = WRITE(g), pickle.loads(pickle.dumps(g))
    assert WRITE(pickle.loads(pickle.dumps(again))) == expected
    assert again.engine.description == g.engine.description


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_pool_runs_it_without_the_file(exported, untrained, tmp_path, method):
    generators = []
    for suffix, engine in [(".onnx", None), (".tflite", None), (".npz", None), (".npz", "numpy")]:
        path = shutil.copy(exported(untrained(), suffix), tmp_path)
        generators.append(Generator(path, engine=engine, threads=2))
    shutil.rmtree(tmp_path)
    expected = list(map(WRITE, generators))
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(WRITE, generators).get(120) == expected


# A small function of its own, since the kernel takes seconds to compile.
COMPILED = """
from runtime.jit.compiler import entry

@entry
def scale(x):
    return x * 123_456_789

print(scale(2), len(scale.stats.cache_hits))
"""


def test_a_full_or_damaged_cache_costs_only_a_compilation(tmp_path):
    (tmp_path / "program.py").write_text(COMPILED)
    cache = tmp_path / "cache"

    def is_cached(**options):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", f"import runpy; runpy.run_path('{tmp_path}/program.py')"]
        result, hits = subprocess.check_output(command, env=environment, **options).split()
        assert int(result) == 246_913_578
        return bool(int(hits))

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert not is_cached(preexec_fn=no_room)
    assert not is_cached()
    (index,), (code,) = cache.rglob("*.nbi"), cache.rglob("*.nbc")
    factor = (123_456_789).to_bytes(4, "little")
    for path, damage in [
        (index, lambda content: content[:30]),
        (code, lambda content: b""),
        (code, lambda content: content.replace(factor, bytes(4))),  # it still unpickles
    ]:
        path.write_bytes(damage(path.read_bytes()))
        assert not is_cached()
    assert is_cached()
