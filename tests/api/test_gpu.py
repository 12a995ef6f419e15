"""What a machine with a GPU serves, as far as a processor can show it."""

import threading
import warnings

import pytest
import torch

from coverset.inference import gpu
from tests.support.client import detail, wait_until
from tests.support.data import by_patient, zipped
from tests.support.gpu import stand_in_gpu


def test_what_a_gpu_calibrated_or_adapted_serves_in_int8_without_one(tuned, serve):
    with pytest.MonkeyPatch.context() as patch:
        stand_in_gpu(patch)
        (on_gpu := serve()).calibrate()
        form = {"name": "own", "base": "tiny"}
        job = on_gpu.post("/v1/models", files={"archive": zipped(by_patient())}, data=form).json()

        assert on_gpu.finished(job)["status"] == "succeeded"
        assert [each["engine"] for each in on_gpu.get("/v1/models").json()] == ["cuda-fp16"] * 2
    assert [each["engine"] for each in serve().get("/v1/models").json()] == ["onnx-int8"] * 2


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    def refuse(*arguments, **options):
        warnings.warn("The NVIDIA driver on your system is too old.", stacklevel=1)
        raise RuntimeError("No CUDA GPUs are available")

    monkeypatch.setattr(gpu, "DRIVER_DEVICES", [tmp_path])
    monkeypatch.setattr(gpu, "_try", refuse)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    gpu.gpu_problem.cache_clear()
    yield
    gpu.gpu_problem.cache_clear()


def test_a_gpu_that_cannot_be_used_says_why(old_driver, calibrated):
    model = calibrated.get(calibrated.model).json()

    assert model["engine"] == "onnx-fp32"
    assert "CUDA 13.0. torch said: The NVIDIA driver on your system is too old." in model["engine_note"]


def test_only_a_lost_gpu_fails_liveness(old_driver, client, monkeypatch):
    monkeypatch.setattr(gpu, "lost", threading.Event())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(gpu, "_try", lambda device: None)
        with gpu.watching("cuda"):
            raise ZeroDivisionError
    assert not gpu.lost.is_set()

    with pytest.raises(ZeroDivisionError), gpu.watching("cuda"):
        raise ZeroDivisionError

    wait_until(lambda: client.get("/health/live").status_code != 200)
    assert "Start the service again" in detail(client.get("/health/live"), 503)
