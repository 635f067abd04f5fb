"""A tool-calling agent that works through every file in a folder, however many there are.

    python examples/long_task.py FOLDER "List each file's open TODOs" --model MODEL

It needs the `llm` extra. The SDK reads OPENAI_API_KEY and OPENAI_BASE_URL.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openai import OpenAI, OpenAIError

from decision.agents.body_limit import BodyLimit
from decision.agents.final_check import FinalCheck
from decision.agents.messages import injected
from decision.agents.progress import ProgressLedger
from decision.agents.progress_tool import GET_PROGRESS, get_progress
from decision.agents.receipts import Receipts
from decision.agents.run import Incomplete, Run
from decision.agents.window import Window

OUTPUT_TOKENS = 2000
SYSTEM = (
    "The progress ledger lists files. Read each with read_file, then store what you found with "
    "finish_file, because old messages are dropped. When none is left, answer the user."
)


def schema(name: str, description: str, *parameters: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    shape = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": description, "parameters": shape}
    return {"type": "function", "function": function}


TOOLS = [
    schema("read_file", "Read one of the ledger's files.", "name"),
    schema("finish_file", "Mark a file as done, with what you found in it.", "name", "note"),
    GET_PROGRESS,
]


class Tools:
    """The host's tools, which leave a receipt for every call."""

    def __init__(self, folder: Path) -> None:
        self.files = {path.name: path for path in sorted(folder.iterdir()) if path.is_file()}
        self.receipts = Receipts()
        self.ledger = ProgressLedger()
        self.ledger.pin("Report only what the files say.")
        for name in self.files:
            self.ledger.set(name, "PENDING")

    def read_file(self, name: str) -> str:
        text = self.files[name].read_text(encoding="utf-8")
        self.ledger.set(name, "IN_PROGRESS")
        return text

    def finish_file(self, name: str, note: str) -> str:
        self.ledger.set(self.files[name].name, "DONE", note=note)
        return "stored"

    def get_progress(self, **arguments: object) -> str:
        result = get_progress(self.ledger, json.dumps(arguments))
        if "error" in json.loads(result):
            raise ValueError(result)
        return result

    def call(self, name: str, arguments: str) -> str:
        tools: dict[str, Callable[..., str]] = {
            "read_file": self.read_file,
            "finish_file": self.finish_file,
            "get_progress": self.get_progress,
        }
        try:
            ok, result = True, tools[name](**json.loads(arguments or "{}"))
        except (KeyError, TypeError, ValueError, OSError) as error:
            ok, result = False, f"failed: {type(error).__name__}: {error}"
        # Here the answer rests on the notes, so reading them back is substantive too.
        self.receipts.record(
            name, arguments, ok=ok, result=result, substantive=name != "finish_file"
        )
        return result


def work(
    client: OpenAI, model: str, tools: Tools, conversation: list[Any], context_tokens: int
) -> str:
    """The checked answer, which is also the conversation's last message. Raises `Incomplete`."""

    def complete(messages: list[Any], **options: Any) -> Any:
        return client.chat.completions.create(
            model=model, messages=messages, max_completion_tokens=OUTPUT_TOKENS, **options
        )

    run = Run(max_model_calls=4 * len(tools.files) + 20)
    window = Window(
        conversation,
        context_tokens=context_tokens,
        output_tokens=OUTPUT_TOKENS,
        tools=TOOLS,
        summarize=complete,
        run=run,
    )
    agent = BodyLimit(lambda messages: complete(messages, tools=TOOLS), run=run)
    check = FinalCheck(
        complete,
        conversation,
        tools.receipts,
        input_tokens=context_tokens - OUTPUT_TOKENS,
        run=run,
        on_event=lambda event: print(json.dumps(event), file=sys.stderr),
    )
    while True:
        run.next_iteration()
        facts = injected(json.dumps(tools.receipts.facts(run, listed=3)))
        progress = injected(tools.ledger.projection())
        response = agent.send(window.view(facts, progress, *check.pending))
        message = response.choices[0].message
        if message.tool_calls:
            conversation.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = tools.call(call.function.name, call.function.arguments)
                conversation.append({"role": "tool", "tool_call_id": call.id, "content": result})
        elif answer := check.review(response):
            return answer


def main() -> None:
    parser = argparse.ArgumentParser(description="Work through every file in a folder.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("goal")
    parser.add_argument("--model", required=True)
    parser.add_argument("--context-tokens", type=int, default=32_000)
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    conversation = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": options.goal},
    ]
    try:
        tools = Tools(options.folder)
        print(work(OpenAI(), options.model, tools, conversation, options.context_tokens))
    except (Incomplete, OpenAIError) as end:
        sys.exit(f"incomplete: {end}")


if __name__ == "__main__":
    main()
