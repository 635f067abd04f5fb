import copy
import json
import shelve

import pytest

from decision.agents.router import ToolOutputs

LONG = '字"\n' * 5000


def turn(call_id, output, tool="read_file"):
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": output},
    ]


HISTORY = [
    {"role": "user", "content": LONG},
    *turn("a", LONG),
    *turn("b", "x" * 4000),
    *turn("c", LONG),
]


def test_old_long_output_becomes_a_reference_that_reads_back_whole():
    before = copy.deepcopy(HISTORY)
    with shelve.open("outputs") as store:
        view = ToolOutputs(store).view(HISTORY)
    assert [index for index, message in enumerate(view) if message != before[index]] == [2]
    assert (HISTORY, view[2]["tool_call_id"]) == (before, "a")
    assert len(view[2]["content"]) < 1000
    reference, text, offset = json.loads(view[2]["content"])["reference"], "", 0
    with shelve.open("outputs") as store:
        while offset is not None:
            asked = json.dumps({"reference": reference, "offset": offset})
            page = json.loads(ToolOutputs(store).read(asked))
            text, offset = text + page["text"], page["next_offset"]
    assert text == LONG


def test_the_newest_output_can_be_replaced_too_unless_it_is_a_page_just_read():
    outputs = ToolOutputs({})
    assert outputs.view(HISTORY, keep_newest=False)[-1] != HISTORY[-1]
    page = turn("d", LONG, outputs.tool["function"]["name"])
    assert outputs.view(HISTORY + page, keep_newest=False)[-1] == page[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "[]",
        "{}",
        '{"reference":"other"}',
        '{"reference":"r","offset":-1}',
        '{"reference":"r","offset":"1"}',
    ],
)
def test_bad_arguments_are_an_error_for_the_model(arguments):
    assert list(json.loads(ToolOutputs({"r": "text"}).read(arguments))) == ["error"]
