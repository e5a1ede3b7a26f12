"""Agents of the three real frameworks with a model in the same process, which makes one call and answers.

While it thinks, the call that it is about to make is started ahead, if the library allows that.
"""

from agents import Agent as SdkAgent
from agents import Model, RunConfig, Runner, Usage
from agents import ModelResponse as SdkResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from mcp_specproxy import SpecProxy
from tests.library.running import CONFIG, settle, try_ahead

TOOL, ARGUMENTS = "get_order", {"order_id": "ORD-1"}


def new_proxy(state):
    return SpecProxy(config=CONFIG, state_dir=state, predict=False)


async def think(proxy, **arguments):
    await settle()
    for conversation in list(proxy.background.open.values()) if proxy else ():
        await try_ahead(proxy, conversation, TOOL, **ARGUMENTS | arguments)


def for_pydantic_ai(proxy):
    async def respond(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart(str(messages[-1].parts[0].content))])
        await think(proxy)
        return ModelResponse([ToolCallPart(TOOL, ARGUMENTS, "call-1")])

    return FunctionModel(respond)


def for_langchain(proxy):
    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *_, **__):
            if isinstance(messages[-1], ToolMessage):
                message = AIMessage(messages[-1].text)
            else:
                message = AIMessage("", tool_calls=[{"id": "call-1", "name": TOOL, "args": ARGUMENTS}])
            return ChatResult(generations=[ChatGeneration(message=message)])

        async def _agenerate(self, messages, *_, **__):
            if not isinstance(messages[-1], ToolMessage):
                await think(proxy)
            return self._generate(messages)

    return Scripted()


class SdkModel(Model):
    def __init__(self, proxy):
        self.proxy, self.requests = proxy, 0

    async def get_response(self, system_instructions, input, *_, **__):
        self.requests += 1
        if "output" in input[-1]:
            text = ResponseOutputText(type="output_text", text=str(input[-1]["output"]), annotations=[])
            item = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[text]
            )
        else:
            await think(self.proxy)
            item = ResponseFunctionToolCall(
                type="function_call", call_id="call-1", name=TOOL, arguments='{"order_id": "ORD-1"}'
            )
        return SdkResponse([item], Usage(requests=1), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def sdk_agent(proxy, *tools, kind=SdkAgent, **options):
    return kind("support", model=SdkModel(proxy), tools=list(tools), **options)


async def run_sdk(agent, config=None, **options):
    return await Runner.run(
        agent, "Hi", run_config=RunConfig(tracing_disabled=True, **config or {}), **options
    )
