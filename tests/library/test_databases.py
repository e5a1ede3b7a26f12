"""Applications on real Django and SQLAlchemy have the same answers and the same database with the library."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from mcp_specproxy import SpecProxy
from mcp_specproxy.library.pydantic_ai import Speculation
from tests.library.running import CONFIG, explained, summary, until
from tests.support.programs import ROOT
from tests.support.scripted import GET_EACH

current_session = ContextVar("current_session")


def run_django(folder, mode, form):
    folder.mkdir()
    command = [sys.executable, "-m", "tests.library.django_shop", folder, mode, form]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.integration
@pytest.mark.parametrize("form", ["plain", "any_thread", "async"])
def test_djangos_transaction_and_tenant_hold(tmp_path, form):
    """With `any_thread` the application has declared what is not so, and probation must find that out."""
    direct, ours = (run_django(tmp_path / mode, mode, form) for mode in ("direct", "library"))
    assert direct["answers"][:2] == [[["tenant-0", "cancelled"]], []]
    assert (ours["answers"], ours["database"]) == (direct["answers"], direct["database"])
    # Probation ends the guessing with the first wrong one.
    assert ours["runs"] - direct["runs"] <= (2 if form == "any_thread" else 0)


@dataclass(frozen=True)
class Deps:
    session: object = None
    sessions: object = None


async def run_shop(path, where, proxy):
    """An agent lists three orders, reads one, writes a note and reads another. All three are guessed."""
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}")
    sa.event.listen(engine.sync_engine, "connect", lambda raw, _: raw.create_function("pause", 1, time.sleep))
    sessions = async_sessionmaker(engine)
    select = sa.text("SELECT id, (SELECT count(*) FROM notes), pause(0.05) FROM orders WHERE id = :id")

    async def with_deps(ctx: RunContext[Deps], id: str) -> str:
        return str((await ctx.deps.session.execute(select, {"id": id})).one())

    async def with_variable(id: str) -> str:
        return str((await current_session.get().execute(select, {"id": id})).one())

    async def with_closure(id: str) -> str:
        return str((await session.execute(select, {"id": id})).one())

    async def with_pool(ctx: RunContext[Deps], id: str) -> str:
        async with ctx.deps.sessions() as own:
            return str((await own.execute(select, {"id": id})).one())

    async def search() -> dict:
        return {"ids": ["ORD-1", "ORD-2", "ORD-3"]}

    async def note(text: str) -> str:
        await session.execute(sa.text("INSERT INTO notes VALUES (:text)"), {"text": text})
        return "saved"

    async def respond(messages, info):
        turn = len(messages) // 2
        if turn == 1 and proxy and where == "pool":
            await until(lambda: len(proxy.background.guesses) == 3)
        await asyncio.sleep(0.02)
        calls = [("search", {}), ("get", {"id": "ORD-1"}), ("note", {"text": "a"}), ("get", {"id": "ORD-2"})]
        results = " ".join(str(message.parts[0].content) for message in messages[2::2])
        return ModelResponse([ToolCallPart(*calls[turn]) if turn < len(calls) else TextPart(results)])

    get = {"deps": with_deps, "variable": with_variable, "closure": with_closure, "pool": with_pool}[where]
    capabilities = [Speculation(proxy, read_only=["search", "get"])] if proxy else []
    agent = Agent(
        FunctionModel(respond), tools=[search, Tool(get, name="get"), note], capabilities=capabilities
    )
    async with proxy or nullcontext(), sessions() as session:
        current_session.set(session)
        deps = Deps(sessions=sessions) if where == "pool" else Deps(session=session)
        output = (await agent.run("Hi", deps=deps)).output
        await session.commit()
    await engine.dispose()
    return output


@pytest.mark.anyio
@pytest.mark.parametrize("where", ["deps", "variable", "closure", "pool"])
async def test_a_sqlalchemy_session_is_never_lent_and_a_shared_pool_is(tmp_path, where):
    rule = GET_EACH | {"after": "search"}
    proxy = SpecProxy(config={"defaults": CONFIG["defaults"] | {"rules": [rule]}}, state_dir=tmp_path)
    proxy.share(async_sessionmaker)
    found = []
    for name, used in ("direct.db", None), ("ours.db", proxy):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript(
                "CREATE TABLE notes(text); CREATE TABLE orders(id);"
                "INSERT INTO orders VALUES ('ORD-1'), ('ORD-2'), ('ORD-3')"
            )
            found.append((await run_shop(tmp_path / name, where, used), list(database.iterdump())))
    assert found[0] == found[1] and "INSERT INTO \"notes\" VALUES('a');" in found[0][1]
    if where == "pool":
        assert summary(proxy).real.total.hits >= 1
    else:
        assert "(AsyncSession) takes one query at a time" in explained(proxy)
