"""LangGraph's refund agent: `create_agent` with `AsyncSqliteSaver`, in the folder `--dir`."""

import argparse
import asyncio
import json
import urllib.request

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

parser = argparse.ArgumentParser()
for flag in ("task", "setting", "url", "model", "id", "dir"):
    parser.add_argument(f"--{flag}", required=True)
args = parser.parse_args()


async def post(path: str, body: str) -> str:
    def send() -> str:
        with urllib.request.urlopen(f"{args.url}/{path}", body.encode()) as response:
            return str(response.read().decode())

    # In a thread, so that checkpoints are written meanwhile.
    return await asyncio.to_thread(send)


async def refund(order: str, runtime: ToolRuntime) -> str:
    """Refund an order."""
    receipt = await post("refund", json.dumps({"order": order, "key": runtime.tool_call_id}))
    await post("receipt", receipt)
    return receipt


async def main() -> None:
    model = ChatOpenAI(model=args.model, base_url=args.url, api_key="unused", streaming=True, use_responses_api=False)
    async with AsyncSqliteSaver.from_conn_string(f"{args.dir}/sessions.db") as saver:
        agent = create_agent(model, [refund], checkpointer=saver)
        # With no input, a thread goes on from its last checkpoint.
        request = {"messages": [("user", "Refund order 42.")]} if args.task == "start" else None
        options = {"durability": "sync"} if args.setting == "safest" else {}
        state = await agent.ainvoke(request, {"configurable": {"thread_id": args.id}}, **options)
        await post("answer", state["messages"][-1].content)


asyncio.run(main())
