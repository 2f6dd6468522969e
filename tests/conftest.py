import os

import pytest
from provider import Provider

import evalkit as ek


@pytest.fixture(autouse=True)
def own_settings(tmp_path_factory, monkeypatch):
    """No test sees the user's keys, or touches their settings."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "settings"))
    for variable in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def lab(tmp_path):
    return ek.Lab(tmp_path / "lab")


@pytest.fixture
def served(lab, provider):
    """A lab whose endpoints `free` and `paid` are both the stand-in provider. A default reply costs $0.00002."""
    lab.add_endpoint("free", provider.url, price=0)
    lab.add_endpoint("paid", provider.url, price=ek.Price(input=1, output=2))
    return lab


@pytest.fixture
def numbers(lab):
    """Makes a dataset whose inputs and references are both 0, 1, 2 and so on."""
    return lambda size, name="numbers": lab.add_dataset(
        name, [{"id": n, "input": str(n), "expected": str(n)} for n in range(size)]
    )
