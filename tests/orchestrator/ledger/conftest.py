import pytest

from tests.orchestrator.ledger.support import Keeper


@pytest.fixture
def keeper(tmp_path):
    keeper = Keeper(tmp_path)
    with keeper.ledger:
        yield keeper
