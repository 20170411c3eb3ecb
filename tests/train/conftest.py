import functools
from pydoc_data.topics import topics

import pytest
import torch

from train import train


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def prose():
    return "\n".join(topics[name] for name in sorted(topics))[:20_000]


@pytest.fixture
def prose_file(prose, tmp_path):
    path = tmp_path / "prose.txt"
    path.write_text(prose, "utf-8")
    return path


@pytest.fixture(scope="session")
def train_small():
    return functools.partial(train, hidden=24, layers=1, bf16=False, device="cpu", quiet=True)
