import os

import pytest
import torch
from hypothesis import settings

from tests.simulated_gpu import machine
from tests.support import Project

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as the kernels are defined
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_report_header():
    return f"GPU tests run on {torch.cuda.get_device_name() if HAS_GPU else 'the simulated GPU'}"


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cuda", "simulated_gpu", "gpu_machine", "simulated_machine"} & set(item.fixturenames):
            item.add_marker(pytest.mark.gpu)


@pytest.fixture
def cuda(request):
    """Makes `cuda` a device that works: the real one if there is one, and else the simulated one."""
    if not HAS_GPU:
        request.getfixturevalue("simulated_gpu")


@pytest.fixture
def simulated_gpu():
    """The simulated GPU's state, for a test that needs more than a real one can give or show."""
    if HAS_GPU:
        pytest.skip("Triton compiles its kernels for the real GPU here")
    pytest.importorskip("triton", reason="Triton is built for Linux only")
    from tests.simulated_gpu.device import simulated

    with simulated() as gpu:
        yield gpu


@pytest.fixture
def gpu_machine(request):
    """The variables under which a command has a GPU: the real one if there is one, and else a simulated one."""
    return {} if HAS_GPU else request.getfixturevalue("simulated_machine")()


@pytest.fixture
def simulated_machine(tmp_path_factory):
    """A function from so many cores and gigabytes to the variables under which a command has a simulated GPU."""
    if HAS_GPU:
        pytest.skip("the simulated GPU needs a machine without a real one")
    pytest.importorskip("triton", reason="Triton is built for Linux only")
    return lambda **sizes: machine.environment(tmp_path_factory.mktemp("gpu"), **sizes)


@pytest.fixture(autouse=True, scope="session")
def _own_places(tmp_path_factory):
    """No test reaches the user's store, MLflow or downloads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SWEEPER_STORE", raising=False)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.setenv("SWEEPER_CACHE", str(tmp_path_factory.mktemp("downloads")))
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
