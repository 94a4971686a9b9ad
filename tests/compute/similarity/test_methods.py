"""The look-up of methods by name."""

import pytest

from recdb.compute.similarity.methods import get_method
from recdb.errors import InputError
from recdb.settings import METHODS


def test_every_method_name_has_its_own_class():
    assert len({type(get_method(name)) for name in METHODS}) == len(METHODS)


@pytest.mark.parametrize("name", ["magic", None, ["ridge"]])
def test_unknown_method_raises_input_error(name):
    with pytest.raises(InputError, match="`method` must be one of ridge, cosine"):
        get_method(name)
