"""LangGraph through `create_agent`: `AsyncSqliteSaver` for sqlite, no checkpointer for memory."""

from contextlib import AbstractAsyncContextManager, nullcontext

import uvloop
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from openai import DefaultAioHttpClient

from common import args, database, lookup, run


def checkpointer() -> AbstractAsyncContextManager[object]:
    if not database:
        return nullcontext()
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver: AbstractAsyncContextManager[object] = AsyncSqliteSaver.from_conn_string(database)
    return saver


async def main() -> None:
    async with DefaultAioHttpClient() as http, checkpointer() as saver:
        model = ChatOpenAI(
            model=args.model,
            base_url=args.url,
            api_key="unused",
            max_retries=0,
            stream_usage=True,
            use_responses_api=False,
            http_async_client=http,
        )
        agent = create_agent(model, [lookup], checkpointer=saver)
        # Without a checkpointer the caller keeps the history, which "values" hands back.
        options: dict[str, object] = {"stream_mode": ["messages", "values"]}
        if saver:
            options = {"stream_mode": ["messages"], "durability": "sync"}

        async def session(id: str, prompts: list[str]) -> int:
            config = {"configurable": {"thread_id": id}, "recursion_limit": 200}
            history: list[object] = []
            text_bytes = 0
            for prompt in prompts:
                async for mode, data in agent.astream({"messages": [*history, ("user", prompt)]}, config, **options):
                    if mode == "values":
                        history = data["messages"]
                    elif isinstance(data[0], AIMessageChunk):
                        text_bytes += len(data[0].content)
            return text_bytes

        await run(session)


uvloop.run(main())
