"""The runtime on emulated 64-bit Arm CPUs, with the engines' own Arm wheels and no torch."""

import functools
import json
import os

import pytest

pytestmark = pytest.mark.devices

KERNELS = {"cortex-a76": "Arm dot product", "cortex-a53": "portable"}

# Emulation is slow, so the older CPU repeats only what its other kernels could change.
SELECTED = {"cortex-a76": "", "cortex-a53": "known_answers or neighbours or extremes"}

# The delegate library of test_devices.py would be compiled for the host.
RUNTIME_TESTS = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/runtime"]
RUNTIME_TESTS += ["--ignore=tests/runtime/engines/test_devices.py"]

FINGERPRINT = """if True:
    import hashlib, json, sys, numpy, runtime
    for g in map(runtime.Generator, sys.argv[1:]):
        texts = g.generate_many(["ab"] * 5, 200, seed=1)
        states = g.feed_many([g.start()] * 5, texts)
        step = g.step(range(5), [s.h for s in states], [s.c for s in states])
        bits = hashlib.sha256(numpy.hstack(step).tobytes()).hexdigest()
        print(json.dumps([g.engine.description, texts, bits]))"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The host's run of the tests leaves its models in a folder, where the Arm run finds them."""
    return {**os.environ, "CHARLSTM_TEST_MODELS": str(tmp_path_factory.mktemp("models"))}


@pytest.fixture(scope="module", params=KERNELS)
def cpu(request):
    return request.param


@pytest.fixture(scope="module")
def on_arm(python, cpu, environment, tmp_path_factory):
    own = {"QEMU_CPU": cpu, "NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba"))}
    return functools.partial(python, on="aarch64", environment=environment | own)


@pytest.fixture(scope="module")
def passed_on_host(python, environment):
    return python(*RUNTIME_TESTS, environment=environment)


def test_the_native_kernel_gives_the_hosts_bits(python, on_arm, cpu, exported, trained, untrained):
    checkpoints = trained, untrained((37, 70, 5)), untrained(characters=600)
    models = [exported(path, ".npz", bits) for path in checkpoints for bits in ("int8", "int4")]
    host, arm = (run("-c", FINGERPRINT, *models).stdout.splitlines() for run in (python, on_arm))
    assert len(arm) == len(models)
    for expected, found in zip(map(json.loads, host), map(json.loads, arm), strict=True):
        assert found == [f"native ({KERNELS[cpu]})", *expected[1:]]


@pytest.mark.usefixtures("passed_on_host")
def test_the_runtimes_tests_pass(on_arm, cpu):
    assert " passed" in on_arm(*RUNTIME_TESTS, "-k", SELECTED[cpu]).stdout
