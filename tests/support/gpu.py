"""The GPU's engines, on the processor: the same networks and names, without CUDA's graphs and streams."""

from weakref import WeakValueDictionary

from coverset.inference.cuda_engine import CudaEngine, half_network
from coverset.inference.torch_engine import TorchEngine


def half_engine(bundle):
    engine = TorchEngine(bundle, "cpu")
    engine._network, engine.rounding = half_network(bundle), CudaEngine.rounding
    return engine


def stand_in_gpu(monkeypatch):
    # Engines that other tests left loaded would take the place of these.
    monkeypatch.setattr("coverset.inference.engine_choice._LOADED", WeakValueDictionary())
    monkeypatch.setattr("coverset.inference.engines.has_cuda", lambda: True)
    monkeypatch.setattr("coverset.inference.engines.gpu_device", lambda: "cpu")
    monkeypatch.setattr("coverset.inference.engines._cuda", half_engine)
