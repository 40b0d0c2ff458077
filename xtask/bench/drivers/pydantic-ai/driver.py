"""Pydantic AI ships no session store; its documentation saves `new_messages_json()` after each run."""

import sqlite3
from pathlib import Path

import uvloop
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai import Agent, ModelMessagesTypeAdapter, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from common import args, database, lookup, run


async def main() -> None:
    http = DefaultAioHttpClient()
    client = AsyncOpenAI(base_url=args.url, api_key="unused", max_retries=0, timeout=600, http_client=http)
    agent = Agent(OpenAIChatModel(args.model, provider=OpenAIProvider(openai_client=client)), tools=[lookup])
    db = sqlite3.connect(database, isolation_level=None) if database else None
    if db:
        db.executescript((Path(__file__).parent.parent / "schema.sql").read_text())

    async def session(id: str, prompts: list[str]) -> int:
        rows = db.execute("SELECT data FROM log WHERE session = ? ORDER BY rowid", [id]) if db else []
        history = [message for (data,) in rows for message in ModelMessagesTypeAdapter.validate_json(data)]
        text_bytes = 0
        for prompt in prompts:
            async with agent.run_stream_events(prompt, message_history=history) as events:
                async for event in events:
                    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                        text_bytes += len(event.delta.content_delta)
                    elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                        text_bytes += len(event.part.content)
            history = event.result.all_messages()
            if db:
                db.execute("INSERT INTO log VALUES (?, ?)", [id, event.result.new_messages_json().decode()])
        return text_bytes

    async with client:
        await run(session)
    if db:
        db.close()


uvloop.run(main())
