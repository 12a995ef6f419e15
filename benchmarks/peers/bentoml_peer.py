from pathlib import Path

import bentoml

from benchmarks.peers.model import BATCH, WORKERS, PeerModel


@bentoml.service(workers=WORKERS, traffic={"timeout": 300}, logging={"access": {"enabled": False}})
class Classifier:
    def __init__(self) -> None:
        self.model = PeerModel()

    if BATCH > 1:

        @bentoml.api(batchable=True, max_batch_size=BATCH, max_latency_ms=60_000)
        def predict(self, image: list[Path]) -> list[list[float]]:
            return self.model.predict([self.model.decode(path.read_bytes()) for path in image])

    else:

        @bentoml.api
        def predict(self, image: Path) -> list[float]:
            return self.model.predict([self.model.decode(image.read_bytes())])[0]
