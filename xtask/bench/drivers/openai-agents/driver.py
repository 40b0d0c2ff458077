"""OpenAI Agents SDK: `SQLiteSession` for sqlite, `to_input_list()` for memory."""

import uvloop
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, DefaultAioHttpClient

from common import args, database, lookup, run

set_tracing_disabled(True)


async def main() -> None:
    http = DefaultAioHttpClient()
    client = AsyncOpenAI(base_url=args.url, api_key="unused", max_retries=0, timeout=600, http_client=http)
    agent = Agent(
        name="agent",
        model=OpenAIChatCompletionsModel(args.model, client),
        model_settings=ModelSettings(include_usage=True),
        tools=[function_tool(lookup)],
    )

    async def session(id: str, prompts: list[str]) -> int:
        store = SQLiteSession(id, database) if database else None
        history: list[object] = []
        text_bytes = 0
        for prompt in prompts:
            items = [*history, {"role": "user", "content": prompt}]
            result = Runner.run_streamed(agent, items, session=store, max_turns=100)
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    text_bytes += len(event.data.delta)
            if not store:
                history = result.to_input_list()
        if store:
            store.close()
        return text_bytes

    async with client:
        await run(session)


uvloop.run(main())
