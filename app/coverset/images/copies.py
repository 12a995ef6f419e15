"""Finds an image's copies among many signatures, without comparing it with them all."""

from typing import Any

import numpy as np

from coverset.images.signatures import SIDE, Floats, Signature, is_plain, matches

_CANDIDATES = 4
# How far a copy's key may lie from its original's: compression adds a fixed noise, and resizing takes a share.
_NOISE = 16
_SHARE = 0.05
# The tree may settle for keys that are up to 1 + this times as far as the nearest, which a copy's beats anyway.
_SLACK = 2
_MOST_OUTSIDE_TREE = 1024

_ORDERS = 4
_WAVES = np.cos(np.outer(np.arange(_ORDERS), np.arange(0.5, SIDE)) * np.pi / SIDE).astype(np.float32)
_WAVES /= np.linalg.norm(_WAVES, axis=1, keepdims=True)
_ABOVE_DIAGONAL = np.triu(np.ones((_ORDERS, _ORDERS), bool))


class CopyIndex:
    """A tree over the signatures' keys picks a few candidates, and `matches` decides. Only `add` changes it."""

    def __init__(self, signatures: Signature | None = None) -> None:
        self._signatures = np.empty((0, SIDE, SIDE), np.uint8) if signatures is None else signatures
        self._keys = _key(self._signatures)
        self._count = len(self._keys)
        self._tree = _tree_of(self._keys)

    def has_copy(self, signature: Signature, *, only_turned: bool = False) -> bool:
        key = _key(signature)
        reach = _NOISE + _SHARE * float(np.linalg.norm(key))
        _, rows = self._tree.query(key, _CANDIDATES, eps=_SLACK, distance_upper_bound=reach)
        rows = rows[rows < self._tree.n]
        if self._count > self._tree.n:
            offsets = self._keys[self._tree.n : self._count] - key
            squares = np.vecdot(offsets, offsets)
            near = np.flatnonzero(squares < reach**2)
            rows = np.concatenate([rows, self._tree.n + near[np.argsort(squares[near])[:_CANDIDATES]]])
        if not len(rows) or is_plain(signature):
            return False
        found = matches(signature, self._signatures[rows])
        return bool((found[~found[:, 0]] if only_turned else found).any())

    def add(self, signature: Signature) -> None:
        if self._count == len(self._keys):
            room = 2 * self._count + 1
            self._signatures = np.resize(self._signatures, (room, SIDE, SIDE))
            self._keys = np.resize(self._keys, (room, self._keys.shape[1]))
        self._signatures[self._count], self._keys[self._count] = signature, _key(signature)
        self._count += 1
        if self._count - self._tree.n > _MOST_OUTSIDE_TREE:
            self._tree = _tree_of(self._keys[: self._count])


def _tree_of(keys: Floats) -> Any:
    from scipy.spatial import KDTree  # Slow to import, and most commands need no tree.

    return KDTree(keys, balanced_tree=False)


def _key(signatures: Signature) -> Floats:
    """The strengths of the broadest cosine waves. A flip changes only their signs, and a turn swaps them in pairs."""
    waves = np.abs(_WAVES @ signatures @ _WAVES.T)
    swapped = waves.swapaxes(-1, -2)
    ordered = np.where(_ABOVE_DIAGONAL, np.maximum(waves, swapped), np.minimum(waves, swapped))
    # The first is the mean brightness, which `matches` ignores.
    return ordered.reshape(*waves.shape[:-2], _ORDERS**2)[..., 1:]
