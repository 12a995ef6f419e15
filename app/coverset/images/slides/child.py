"""The reader's process. Each argument is a socket on which to answer calls."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

from coverset.errors import CoversetError, UnreadableImage


def answer(lane: Connection) -> None:
    while True:
        function, arguments = lane.recv()
        try:
            result = function(*arguments)
        except CoversetError as error:
            result = error
        except Exception:
            # Decoders raise all sorts on bad bytes, and their messages may quote the file.
            result = UnreadableImage(
                "The slide is truncated or damaged, or some of its files are missing. Copy or export it again. "
                "A format of several files goes in one ZIP or tar archive."
            )
        lane.send(result)


def main() -> None:
    # A signal to the whole group is the parent's to act on. Dying of it would fail a job that could resume.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.excepthook = lambda failure: os._exit(1)
    for descriptor in sys.argv[1:]:
        threading.Thread(target=answer, args=(Connection(int(descriptor)),), daemon=True).start()
    # The system closes this pipe when the parent ends, however it ends.
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    main()
