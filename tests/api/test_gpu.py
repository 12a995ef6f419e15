"""What a machine with a GPU serves, as far as a processor can show it."""

import threading
import warnings

import numpy as np
import pytest
import torch

from coverset.inference import gpu
from tests.support.client import detail, wait_until
from tests.support.data import by_patient, zipped
from tests.support.gpu import half_engine, stand_in_gpu


def test_what_a_gpu_calibrated_or_adapted_serves_in_int8_without_one(tuned, serve):
    with pytest.MonkeyPatch.context() as patch:
        stand_in_gpu(patch)
        (on_gpu := serve()).calibrate()
        form = {"name": "own", "base": "tiny"}
        job = on_gpu.post("/v1/models", files={"archive": zipped(by_patient())}, data=form).json()

        assert on_gpu.finished(job)["status"] == "succeeded"
        assert [each["engine"] for each in on_gpu.get("/v1/models").json()] == ["cuda-fp16"] * 2
    assert [each["engine"] for each in serve().get("/v1/models").json()] == ["onnx-int8"] * 2


@pytest.mark.parametrize("on_noise_too", [True, False])
def test_half_precision_that_overflows_is_passed_over_until_it_works(calibrated, serve, monkeypatch, on_noise_too):
    mended = threading.Event()

    def is_spared(pixels):
        return mended.is_set() or (not on_noise_too and pixels.std() > 70)

    def overflowing(bundle):
        run = (engine := half_engine(bundle)).run
        engine.run = lambda pixels: [each * (1 if is_spared(pixels) else np.nan) for each in run(pixels)]
        return engine

    stand_in_gpu(monkeypatch)
    monkeypatch.setattr("coverset.inference.controls.ROUNDING", 0.1)
    monkeypatch.setattr("coverset.inference.engines._cuda", overflowing)
    monkeypatch.setattr("coverset.catalog.loaded_model.REFIT_SECONDS", 0.2)
    model = (client := serve()).get(client.model).json()

    assert (model["engine"], client.predict().status_code) == ("cuda-fp32", 200)
    assert "cuda-fp16, failed" in model["engine_note"]
    mended.set()
    monkeypatch.setattr("coverset.model.loading.RETRY_SECONDS", 0)
    wait_until(lambda: client.get(client.model).json()["engine"] == "cuda-fp16")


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
