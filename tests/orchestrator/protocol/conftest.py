import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.protocol.signatures import public_key_text
from tests.support import merged, plan_from, plan_table


@pytest.fixture
def table():
    keys = [public_key_text(Ed25519PrivateKey.generate().public_key()) for _ in range(2)]
    return plan_table(*keys)


@pytest.fixture
def plan_with(table):
    return lambda **changes: plan_from(merged(table, changes))
