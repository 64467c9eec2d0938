"""The first cases of each fuzzer, and those that once found a fault."""

import pytest
from fuzzing import PARSERS, attempt

FOUND = {"idx": [492, 11869], "cifar": [492], "set": [148, 67403]}


@pytest.mark.slow
@pytest.mark.parametrize("parser", PARSERS)
def test_damaged_input_is_read_or_refused(parser, tmp_path):
    numbers = {*range(100), *FOUND.get(parser, ())}
    assert {attempt(parser, number, tmp_path / str(number)) for number in numbers} == {True, False}
