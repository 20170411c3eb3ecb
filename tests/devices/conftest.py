import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def python():
    """Runs Python, by default this one, and gives the finished process if its status is right."""

    def run(*arguments, on=None, environment=None, status=0):
        program = PROJECT / "tests" / "devices" / f"{on}.sh" if on else sys.executable
        done = subprocess.run(
            [program, *arguments], cwd=PROJECT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout[-6000:] + done.stderr[-6000:]
        return done

    return run
