"""Recognises an image after it was flipped, turned, recompressed or resized."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# A grey thumbnail of shape (SIDE, SIDE), or a stack of them.
Signature = NDArray[np.uint8]
Floats = NDArray[np.float32]

# Bundles store signatures, so neither this nor the formula may change.
SIDE = 12

# Steps between cells count alike once they pass this many grey levels, so that no one outline decides a match.
_FULL_STEP = 3
# Distinct images in the public training sets reach 0.71, and drawn cells, which are all much alike, 0.9.
_LEAST_LIKENESS = 0.93
_FAINT_STEP = 12
_LEAST_FAINT_LIKENESS = 0.8
_LEAST_TEXTURE_LIKENESS = 0.7
# In full steps. An empty, unevenly lit field has about 10, and 99% of tissue tiles have over 35.
_LEAST_TEXTURE = 25

_CELLS = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
_SYMMETRIES = np.stack([np.rot90(cells, turns) for cells in (_CELLS, _CELLS.T) for turns in range(4)])


def signature_of(pixels: NDArray[np.uint8]) -> Signature:
    grey = Image.fromarray(pixels).convert("L").convert("F")
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR)).round().astype(np.uint8)


def is_plain(signature: Signature) -> bool:
    """Whether the image is so nearly blank that it could match another by accident."""
    return bool(np.square(_texture(signature)).sum() < _LEAST_TEXTURE)


def matches(signature: Signature, others: Signature) -> NDArray[np.bool_]:
    """For each of `others`, in which of eight orientations it shows the same picture. The first is as it stands."""
    turned = signature.ravel()[_SYMMETRIES]
    ours, theirs = _steps(turned), _steps(others)[:, None]
    alike = _likeness(np.tanh(ours / _FULL_STEP), np.tanh(theirs / _FULL_STEP)) >= _LEAST_LIKENESS
    # Empty tiles may share a frame, padding or uneven lighting. Only copies share the faint detail and texture too.
    if alike.any():
        faint = np.maximum(np.abs(ours), np.abs(theirs)) < _FAINT_STEP
        alike &= _likeness(np.tanh(ours) * faint, np.tanh(theirs) * faint) >= _LEAST_FAINT_LIKENESS
        alike &= _likeness(_texture(turned), _texture(others)[:, None]) >= _LEAST_TEXTURE_LIKENESS
    return np.asarray(alike)


def _steps(signatures: Signature) -> Floats:
    """The differences between neighbouring cells. Unrelated images share broad shading far more often than these."""
    grey = signatures.astype(np.float32)
    across, down = grey[..., 1:] - grey[..., :-1], grey[..., 1:, :] - grey[..., :-1, :]
    return np.concatenate([across, down.swapaxes(-1, -2)], axis=-1).reshape(*grey.shape[:-2], 2 * SIDE * (SIDE - 1))


def _texture(signatures: Signature) -> Floats:
    """Differences of differences, which see neither smooth shading nor a straight border."""
    twists = np.diff(np.diff(signatures.astype(np.float32), axis=-1), axis=-2)
    return np.tanh(twists / _FULL_STEP).reshape(*twists.shape[:-2], (SIDE - 1) ** 2)


def _likeness(ours: Floats, theirs: Floats) -> Floats:
    """The cosine, which makes the tolerance relative to the images' own contrast."""
    lengths = np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs))
    return np.asarray(np.vecdot(ours, theirs) / np.maximum(lengths, 1e-6))
