"""How much the readers accept."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from coverset.errors import TooLarge

LimitName = Literal["image_bytes", "pixels", "files", "unpacked_bytes", "rows", "table_bytes", "slide_tiles"]

_REFUSALS: dict[LimitName, str] = {
    "image_bytes": "The file is larger than {:,} bytes. Send a smaller one",
    "pixels": "The image has more than {:,} pixels. Post it to /v1/models/{{model}}/slides with its `mpp`",
    "files": "There are more than {:,} files. Send fewer",
    "unpacked_bytes": "The archive unpacks to more than {:,} bytes. Send fewer or smaller files",
    "rows": "The table has more than {:,} rows. Send fewer",
    "table_bytes": "The table holds more than {:,} bytes. Remove the columns that aren't needed",
    "slide_tiles": "There are more than {:,} tiles. Check `mpp`",
}


@dataclass(frozen=True)
class Limits:
    """The most that one image, slide, archive or table may hold. Unpacking leaves `free_disk` bytes free."""

    image_bytes: int = 256 * 2**20
    pixels: int = 50_000_000
    files: int = 200_000
    unpacked_bytes: int = 64 * 2**30
    rows: int = 200_000
    table_bytes: int = 64 * 2**20
    flat_pixels: int = 250_000_000
    slide_tiles: int = 1_000_000
    slide_pause_seconds: float = 120
    free_disk: int = 256 * 2**20

    def check(self, name: LimitName, amount: int) -> None:
        """Raise `TooLarge` if `amount` is past the named limit."""
        limit = getattr(self, name)
        if amount > limit:
            raise TooLarge(f"{_REFUSALS[name].format(limit)}, or raise COVERSET_MAX_{name.upper()}.")

    def check_room(self, folder: Path | str | None, size: int) -> None:
        """Raise `TooLarge` unless `size` bytes can be unpacked into the folder, or by default the temporary one."""
        if size > shutil.disk_usage(folder or tempfile.gettempdir()).free - self.free_disk:
            raise TooLarge("The disk has no room to unpack the archive. Make room, or send less.")

    def check_entries(self, count: int) -> None:
        """Bound an archive's entries, leaving room beside each file for its folder and what macOS adds to both."""
        self.check("files", count // 4 - 16)


DEFAULT_LIMITS = Limits()
