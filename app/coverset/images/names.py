"""Matching names as people type them."""

import re
import unicodedata
from collections.abc import Sequence

# A dash at either end is a sign, as in HER2-, not a separator.
_SEPARATORS = re.compile(r"(?<=\w)[\s_\-\u2010-\u2015]+(?=\w)|[\s_\u200b\ufeff]")


def name_key(name: str) -> str:
    """Reduce a label or a column's name to what is left without its case and spacing."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Where a label stands among the classes: as spelt or, if only one fits, whatever its case and spacing."""
    if name in names:
        return names.index(name)
    keys = [*map(name_key, names)]
    return keys.index(key) if keys.count(key := name_key(name)) == 1 else None
