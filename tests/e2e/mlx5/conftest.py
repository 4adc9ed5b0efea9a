import pytest

from support.connectx import Nics


@pytest.fixture
def nics(network, folder):
    return Nics(network, folder)
