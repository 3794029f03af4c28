import pytest

from support import ROOT, python


@pytest.mark.parametrize("context", ["given", "found"])
def test_the_hosts_state_is_neither_minded_nor_changed(context):
    result = python(ROOT / "tests" / "hostile_host.py", context)
    assert result.stdout.strip() == "unharmed", result.stderr
