import sys

import litserve
from fastapi import Request

from benchmarks.peers.model import BATCH, TUNING, WORKERS, OurEngine, PeerModel
from coverset.images import Pixels


class Classifier(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = OurEngine() if TUNING.get("our_engine") else PeerModel()

    def decode_request(self, request: Request) -> Pixels:
        return self.model.decode(request["image"].file.read())

    def batch(self, inputs: list[Pixels]) -> list[Pixels]:
        return inputs

    def predict(self, images: Pixels | list[Pixels]) -> list[float] | list[list[float]]:
        return self.model.predict(images) if isinstance(images, list) else self.model.predict([images])[0]

    def encode_response(self, probabilities: list[float]) -> dict[str, list[float]]:
        return {"probabilities": probabilities}


if __name__ == "__main__":
    classifier = Classifier(max_batch_size=BATCH, batch_timeout=0.002 if BATCH > 1 else 0)
    server = litserve.LitServer(classifier, devices=1, workers_per_device=WORKERS, timeout=False, fast_queue=True)
    server.run("127.0.0.1", int(sys.argv[-1]), num_api_servers=1, log_level="warning", generate_client_file=False)
