import os
import shutil
import subprocess
from pathlib import Path

import moderngl
import pytest

from texelnet.gl.context import attach
from texelnet.gl.device import Owned
from texelnet.gl.programs import Program


@pytest.fixture(scope="session")
def _headless():
    return attach().ctx


@pytest.fixture
def ctx(_headless) -> moderngl.Context:
    """The shared headless context. A test fails if it leaves a GL error there."""
    assert attach().ctx is _headless
    _headless.clear_errors()
    yield _headless
    assert _headless.error == "GL_NO_ERROR"


@pytest.fixture
def made(monkeypatch):
    """Every texture, buffer and program that texelnet makes from here on; a program as its label."""
    objects = []

    def note(kind):
        original = kind.__init__
        monkeypatch.setattr(kind, "__init__", lambda *given: objects.append(given[-1]) or original(*given))

    note(Owned)
    note(Program)
    return objects


@pytest.fixture
def display():
    """The environment for a process whose windows open on an X server of this test's own."""
    if not shutil.which("Xvfb"):
        pytest.skip("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1024x512x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        environment = {key: value for key, value in os.environ.items() if key != "WAYLAND_DISPLAY"}
        yield environment | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


@pytest.fixture(scope="session")
def models():
    folder = Path(os.environ.get("TEXELNET_TEST_DATA", ""), "models")
    if not (folder / "manifest.json").is_file():
        pytest.skip("TEXELNET_TEST_DATA has no models")
    return folder
