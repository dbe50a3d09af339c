"""What is written is UTF-8, with only what has to be escaped."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from mcpfsm.core.wire import encode, encode_received


def test_text_takes_no_more_bytes_than_in_utf_8():
    assert encode(["я✓😀"]) == '["я✓😀"]'.encode()


@given(st.text(st.characters(exclude_categories=())))
@example("\x85\u2028\u2029\n\r\x1c")
@example("\\\ud83d я")
def test_any_text_is_one_line_that_reads_as_its_ascii_form_does(text):
    line = encode({text: text}).decode()
    assert line.splitlines() == [line]
    assert json.loads(line) == json.loads(json.dumps({text: text}))
    assert encode_received({text: text}).isascii()
