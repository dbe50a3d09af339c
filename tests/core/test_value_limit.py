"""The values in a message are counted before any of them is built."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfsm.core import wire
from mcpfsm.core.wire import Limits, Malformed, count_values, decode

TEXT = st.text('\\",:[{ aé')
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)
)


def built(value):
    if isinstance(value, dict):
        return 1 + (sum(1 + built(each) for each in value.values()) or 1)
    return 1 + (sum(map(built, value)) or 1) if isinstance(value, list) else 1


@given(VALUES, st.sampled_from([None, 2]), st.integers(1, 9))
def test_the_count_is_that_of_the_parsed_value(value, indent, step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "_COUNTED_AT_ONCE", step)
        assert count_values(json.dumps(value, indent=indent).encode()) == built(value)


def test_a_message_past_the_limit_is_refused_with_its_id():
    data = b'{"id":7,"method":"m","params":[%b0]}' % (b"0," * 10_000)
    assert len(decode(data, Limits(values=10_008))["params"]) == 10_001
    refused = decode(data, Limits(values=10_007))
    assert isinstance(refused, Malformed)
    assert (refused.cause, refused.readable["id"]) == ("The message has over 10007 values.", 7)
