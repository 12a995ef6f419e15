import pytest

from tests.support.slides import state_scale


@pytest.fixture
def home(home):
    """The model `tiny` is a tissue model here."""
    state_scale(home)
    return home
