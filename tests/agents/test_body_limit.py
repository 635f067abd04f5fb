import asyncio
import copy
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import InputError
from decision.agents.body_limit import BodyLimit, body_size, reduce_body
from decision.agents.messages import injected, split_turns
from decision.agents.run import Incomplete, Run
from tests.support.conversations import (
    IMAGE,
    batch,
    calls_match_results,
    conversations,
    holds,
    system,
    tool_call,
    user,
)
from tests.support.needs import eventually, free_port, module, program
from tests.support.openai_mock import MockServer, completion, failure

LIMIT_BYTES = 20_000
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  log_format sizes "$status $content_length"; access_log access.log sizes;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { listen 127.0.0.1:%d; client_max_body_size %d; location / { proxy_pass %s; } }
}
"""


class Proxy:
    def __init__(self, port, upstream):
        self.options = {"base_url": f"http://127.0.0.1:{port}/v1", "api_key": "none"}
        self.upstream = upstream

    def model(self, client="OpenAI"):
        create = getattr(module("openai"), client)(**self.options).chat.completions.create
        return lambda messages: create(model="m", messages=messages)

    def log(self, count):
        """The status and body size of each request, once there are `count`."""
        eventually(lambda: Path("access.log").read_text().count("\n") >= count)
        return [
            tuple(map(int, line.split())) for line in Path("access.log").read_text().splitlines()
        ]


@pytest.fixture
def proxy(tmp_path):
    with MockServer(completion("fine")) as upstream:
        port = free_port()
        Path("nginx.conf").write_text(NGINX % (port, LIMIT_BYTES, upstream.origin))
        command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command) as nginx:
            try:
                eventually(Path("nginx.pid").exists)
                yield Proxy(port, upstream)
            finally:
                nginx.terminate()


def history(steps, goal="Do the task."):
    # Three bytes a character: under the limit in characters, and over it in bytes.
    return [system(), user(goal), *(m for n in range(steps) for m in batch(n, "字" * 1000))]


@pytest.mark.parametrize("client", ["OpenAI", "AsyncOpenAI"])
def test_behind_nginx_one_smaller_resend_succeeds(proxy, client):
    messages, limit = history(10), BodyLimit(proxy.model(client))
    response = limit.send(messages) if client == "OpenAI" else asyncio.run(limit.asend(messages))
    assert response.choices[0].message.content == "fine"
    (refused, first), (accepted, second) = proxy.log(2)
    assert (refused, accepted) == (413, 200)
    assert first > LIMIT_BYTES >= second
    [sent] = [body["messages"] for body in proxy.upstream.bodies]
    assert sent[:2] + sent[-2:] == messages[:2] + messages[-2:]
    assert messages == history(10)


def test_behind_nginx_a_growing_run_is_refused_once_and_keeps_what_fits(proxy):
    limit = BodyLimit(proxy.model())
    for steps in range(1, 13):
        limit.send(history(steps))
    log = proxy.log(13)
    assert [status for status, _ in log].count(413) == 1
    assert log[-1][1] > LIMIT_BYTES * 0.7


@pytest.mark.parametrize(("steps", "requests"), [(1, 1), (5, 2)])
def test_behind_nginx_an_oversized_required_part_is_incomplete_and_never_resent(
    proxy, steps, requests
):
    run = Run()
    limit, messages = BodyLimit(proxy.model(), run=run), history(steps, goal="长" * 8000)
    for _ in range(2):
        with pytest.raises(Incomplete, match="REQUEST_TOO_LARGE"):
            limit.send(messages)
    with pytest.raises(Incomplete, match="REQUEST_TOO_LARGE"):
        run.next_iteration()
    log = proxy.log(requests)
    assert len(log) == len(set(log)) == run.model_calls == requests
    assert {status for status, _ in log} == {413}


def test_a_token_overflow_is_not_taken_for_a_413(proxy):
    proxy.upstream.reply = failure(400, code="context_length_exceeded")
    with pytest.raises(module("openai").BadRequestError):
        BodyLimit(proxy.model()).send(history(3))
    assert len(proxy.upstream.requests) == 1


def test_a_limit_that_is_lowered_during_the_run_is_recovered_from(proxy):
    limit = BodyLimit(proxy.model())
    limit.send(history(5))
    proxy.upstream.queue(failure(413))
    assert limit.send(history(4)).choices[0].message.content == "fine"


def test_a_skill_keeps_its_whole_batch_and_the_newest_turn_is_not_the_injected_one():
    call, *results = batch("skill", "instructions", "x" * 500)
    call["tool_calls"][0] = tool_call("skill-0", "load_skill")
    staying = [call, *results, *batch("picture", [IMAGE]), *batch("new", "y"), injected("progress")]
    reduced = reduce_body([*history(3), *staying], 0)
    assert reduced[3:] == staying


@given(conversations(), st.integers(0, 12_000))
def test_a_reduction_fits_if_it_can_keeps_calls_with_results_and_changes_nothing(messages, most):
    before = copy.deepcopy(messages)
    reduced = reduce_body(messages, most)
    assert messages == before
    assert calls_match_results(reduced)
    assert body_size(reduced) <= max(most, body_size(reduce_body(messages, 0)))
    assert reduced == messages or body_size(reduced) < body_size(messages)
    staying = [
        m
        for m in messages
        if m["role"] in ("system", "user") or "load_skill" in str(m) or "image_url" in str(m)
    ]
    assert holds(reduced, staying + split_turns(messages)[-1])


def test_a_step_that_holds_reasoning_can_go_like_any_other():
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm " * 900}]}
    assert thought not in reduce_body([user("Go."), thought, user("Go on.")], 500)


def test_an_sdks_message_object_is_refused_with_the_fix():
    message = module("openai").types.chat.ChatCompletionMessage(role="assistant", content="Hi")
    with pytest.raises(InputError, match="model_dump"):
        BodyLimit(lambda messages: None).send([user("Go."), message])
