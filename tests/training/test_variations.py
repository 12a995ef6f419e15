import numpy as np
import pytest

from coverset.images import PreparedImage
from coverset.training.variations import varied


@pytest.mark.parametrize("shape", [(32, 32, 3), (16, 48, 3)])
def test_variations_differ_keep_the_shape_and_can_be_repeated(shape):
    image = PreparedImage(np.random.default_rng(0).integers(60, 200, shape, dtype=np.uint8), bytes(range(32)))

    first, again = ([varied(view, image).pixels for view in range(8)] for _ in range(2))

    assert np.array_equal(first[0], image.pixels)
    assert np.array_equal(first, again)
    assert len({each.tobytes() for each in first}) == 8
    assert np.min(first) > 20, "a turned frame shows black corners"
