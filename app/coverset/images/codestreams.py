"""The sizes that compressed pixels state for themselves. Decoders allocate by these, whatever a container says."""

import re
import struct

_JPEG2000_START = b"\xff\x4f\xff\x51"
_JPEG_MARKER = re.compile(rb"\xff+([^\x00\xff])")
_JPEG_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def jpeg2000_header(data: bytes) -> tuple[int, int, int, int]:
    """Return the width, height, channels and bits of a JP2 file or a bare codestream."""
    start = 0
    while not data.startswith(_JPEG2000_START, start):
        length, box = struct.unpack_from(">I4s", data, start)
        if box == b"jp2c":
            start += 16 if length == 1 else 8
        else:
            start += max(length, 8)
    right, bottom, left, top, channels, depth = struct.unpack_from(">8x4I16xHB", data, start)
    return right - left, bottom - top, channels, (depth & 0x7F) + 1


def check_embedded(data: bytes, width: int, height: int) -> None:
    """Raise `ValueError` unless a JPEG, JPEG-LS or JPEG 2000 stream is whole and fits the space made for it."""
    own_width, own_height, channels = _jpeg_header(data) if data.startswith(b"\xff\xd8") else jpeg2000_header(data)[:3]
    # A JPEG decoder fills a stream that ends early with grey. All three formats end in the same marker.
    if own_width > width or own_height > height or channels > 4 or b"\xff\xd9" not in data[-16:]:
        raise ValueError("the stream doesn't match its container")


def _jpeg_header(data: bytes) -> tuple[int, int, int]:
    position = 2
    while marker := _JPEG_MARKER.match(data, position):
        if marker[1][0] in _JPEG_FRAME_MARKERS:
            height, width, channels = struct.unpack_from(">3xHHB", data, marker.end())
            return width, height, channels
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    raise ValueError("the stream has no frame header")
