"""Carries job ids to workers, through Huey, which opens no port and sends nothing out."""

import threading
from collections.abc import Callable

from huey import PostgresHuey, SqliteHuey
from huey.consumer import Worker
from huey.serializer import SignedSerializer

from coverset.store.home import Store
from coverset.store.postgres import CONNECTION_OPTIONS

_POLL_SECONDS = 0.1


class JobQueue:
    """A message may be lost or doubled without harm, since the jobs table decides what runs."""

    def __init__(self, store: Store, kind: str, run: Callable[[str], None]) -> None:
        # Huey pickles its messages, so it must accept only ones that this store signed.
        serializer = SignedSerializer(secret=store.keyed_hash("queue", ""))
        # Huey makes its tables as it starts, which replicas must not do at the same moment.
        with store.database.write():
            if store.database.is_sqlite:
                self._huey = SqliteHuey(kind, filename=store.folder / "queue.db", results=False, serializer=serializer)
            else:
                dsn = store.database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
                self._huey = PostgresHuey(
                    kind, dsn=dsn, blocking=False, results=False, serializer=serializer, **CONNECTION_OPTIONS
                )

        def run_job(id: str) -> None:
            run(id)

        self._send = self._huey.task()(run_job)

    def send(self, id: str) -> None:
        self._send(id)

    def waiting(self) -> set[str]:
        return {task.args[0] for task in self._huey.pending()}

    def work(self, stop: threading.Event) -> None:
        worker = Worker(self._huey, stop, default_delay=_POLL_SECONDS, max_delay=3 * _POLL_SECONDS, backoff=1.1)
        while not stop.is_set():
            worker.loop()

    def close(self) -> None:
        self._huey.storage.close()
