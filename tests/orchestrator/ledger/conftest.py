import pytest

from tests.orchestrator.ledger.support import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    with desk.ledger:
        yield desk
