import pytest

from tests import faults


@pytest.mark.sqlite
@pytest.mark.slow
def test_random_kills_lose_nothing_that_was_acknowledged(home):
    seen = faults.run(home, kills=4)

    assert seen.predictions and seen.jobs and seen.activations
