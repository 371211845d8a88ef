import pytest

from tests.manual.snippets import MANUALS


@pytest.fixture(params=MANUALS)
def manual(request):
    """A program that follows any release's manual must keep working."""
    return MANUALS[request.param]
