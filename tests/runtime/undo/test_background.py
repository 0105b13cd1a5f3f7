import anyio

from tests.support.files import plant
from tui.runtime.protocol import commands, events
from tui.runtime.undo.background import JobWatch
from tui.runtime.undo.snapshots import Snapshots


async def test_no_job_is_blamed_for_a_call_that_begins_as_one_ends(workspace, project):
    snapshots, emitted = Snapshots(workspace, None), []
    ending, ended = anyio.Event(), anyio.Event()
    watch = JobWatch(snapshots, emitted.append)

    async def job(task_status):
        async with watch.job():
            task_status.started()
            await ending.wait()
        ended.set()

    checkpoint, _ = await snapshots.take()
    async with watch.job(), anyio.create_task_group() as jobs:
        await jobs.start(job)
        ending.set()
        async with watch.own_work():
            plant(project, {"a": "agent\n"})
            await ended.wait()
            found = await snapshots.since(checkpoint)
            watch.apply(events.FilesChanged("call", tuple(found.changes), ()))
    assert not any(e.changes for e in emitted if isinstance(e, events.FilesChanged))


async def test_the_jobs_of_a_session_that_was_left_add_nothing_to_the_next(koda, project):
    agent = await koda()
    for _ in range(2):
        await agent.call("run_command", "y", command="echo ready; sleep 600", background=True)
    await agent.do(commands.OpenSession(None))
    await agent.stop()
    kinds = [type(event) for event in agent.events]
    since = kinds[len(kinds) - kinds[::-1].index(events.SessionOpened) :]
    assert events.CheckpointTaken not in since
