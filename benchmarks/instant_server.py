"""The `coverset` command with an engine that takes no time for an image that it has seen, and perhaps a slow disk."""

import os
import time
import zlib

from sqlalchemy import Connection

from coverset.cli import main
from coverset.images import Pixels
from coverset.inference.cpu.onnx_engine import OnnxEngine

_run, _commit, _known = OnnxEngine.run, Connection.commit, {}


def remembering(engine: OnnxEngine, pixels: Pixels) -> object:
    if (key := (engine, zlib.crc32(pixels))) not in _known:
        _known[key] = _run(engine, pixels)
    return _known[key]


def slowly(connection: Connection) -> None:
    time.sleep(float(os.environ["COMMIT_MILLISECONDS"]) / 1000)
    _commit(connection)


# Outside the guard below, since the service's other processes import this module too.
OnnxEngine.run = remembering
if float(os.environ.get("COMMIT_MILLISECONDS", 0)):
    Connection.commit = slowly

if __name__ == "__main__":
    main()
