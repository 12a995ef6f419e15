import pytest

from tests.support.cases import adapt
from tests.support.slides import state_scale


@pytest.fixture
def home(home):
    """The model `tiny` can cut slides here."""
    state_scale(home)
    return home


@pytest.fixture
def lab(client):
    """A client whose model answers for whole cases."""
    client.made = adapt(client)
    return client
