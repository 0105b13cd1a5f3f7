import asyncio
import os
from contextlib import AsyncExitStack

import pytest
from acp import schema, spawn_agent_process

from tests.support.program import KODA, scripted


class Editor:
    """The official SDK's client. It picks `answers` in order, and leaves later questions open."""

    def __init__(self, folder):
        self.folder, self.updates, self.asked, self.answers = str(folder), [], [], []
        self.form = None

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, update))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        if not self.answers:
            await asyncio.Event().wait()
        wanted = self.answers.pop(0)
        picked = next(o.option_id for o in options if wanted in (o.kind, o.name))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=picked)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        return schema.AcceptElicitationResponse(action="accept", content=self.form)

    async def new(self, folder=None, **more):
        self.opened = await self.koda.new_session(cwd=str(folder or self.folder), **more)
        return self.opened.session_id

    async def prompt(self, session, *blocks, answers=()):
        self.answers = list(answers)
        blocks = [
            schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks or ["Go."]
        ]
        return (await self.koda.prompt(session_id=session, prompt=blocks)).stop_reason

    def all(self, kind, session=None):
        return [u for s, u in self.updates if u.session_update == kind and session in (None, s)]

    def said(self, session=None, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.all(kind, session))


@pytest.fixture
async def editor(project, model, home):
    async with AsyncExitStack() as stack:

        async def start(*flags, **abilities):
            client = Editor(project)
            command = (KODA, *scripted(model), *flags, "acp")
            spawning = spawn_agent_process(
                client, *command, env=dict(os.environ), cwd=home, use_unstable_protocol=True
            )
            client.koda, client.process = await stack.enter_async_context(spawning)
            abilities = schema.ClientCapabilities.model_validate(abilities)
            await client.koda.initialize(protocol_version=1, client_capabilities=abilities)
            return client

        yield start
