import os

import pytest
import torch
from hypothesis import settings

from tests.support import Project

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as the kernels are defined
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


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
