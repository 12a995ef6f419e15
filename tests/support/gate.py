"""Holds a model's engine still, so that a test can act while work is in flight."""

import threading
from contextlib import contextmanager
from unittest.mock import patch


def serving_engine(client):
    engines = client.service.models.get("tiny").engines
    return engines.runner(engines.names[0]).batched.engine


@contextmanager
def held_engine(client):
    engine, reached, released = serving_engine(client), threading.Event(), threading.Event()
    run = engine.run

    def wait_then_run(pixels):
        reached.set()
        released.wait(60)
        return run(pixels)

    with patch.object(engine, "run", wait_then_run):
        try:
            yield reached
        finally:
            released.set()
