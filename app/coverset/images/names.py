"""Matching names as people type them."""

import re
import unicodedata

# A dash at either end is a sign, as in HER2-, not a separator.
_SEPARATORS = re.compile(r"(?<=\w)[\s_\-\u2010-\u2015]+(?=\w)|[\s_\u200b\ufeff]")


def name_key(name: str) -> str:
    """Reduce a label or a column's name to what is left without its case and spacing."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())
