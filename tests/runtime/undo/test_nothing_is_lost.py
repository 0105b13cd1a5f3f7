"""Random histories of two kodas, a task and a user in one repository, through the real sandbox.

The invariant: no version of a file that the user wrote, and no commit, becomes unreachable. A
version is reachable if some series of undos and redos puts it back on disk.

For a long run: UNDO_SEEDS=500 pytest tests/runtime/undo/test_nothing_is_lost.py
"""

import gc
import os
import random
from collections import Counter

import pytest

from tests.runtime.undo.test_journal import mortal
from tests.support.files import UndoRig, git, plant
from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.sandbox.launch import Tier
from tui.runtime.storage import session_file

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "3")))
STEPS = 14
FILES = ("a", "b", "d/c", "vendor/lib")
SCRIPTS = (
    *("echo agent >> {0}", "echo agent > {0}", "rm -f {0}", "mv {0} {1}", "chmod 755 {0}"),
    *("rm -rf d; echo agent > d", "rm -f {0}; ln -s nowhere {0}", "rm -rf .git", "rm -rf vendor"),
    *("find . -type f -exec sed -i s/e/E/ {{}} +", "find . -mindepth 1 -delete"),
    *("echo > .git/refs/heads/main", "mv .git gone", "echo x > vendor/.git/index"),
)


class World:
    def __init__(self, seed, start, model, workspace, monkeypatch):
        self.random, self.start, self.model = random.Random(seed), start, model
        self.workspace, self.root, self.monkeypatch = workspace, workspace.root, monkeypatch
        self.kodas, self.task, self.log = [], None, []
        self.versions, self.commits = set(), []

    # The user

    def on_disk(self):
        files = (path for path in self.root.rglob("*") if ".git" not in path.parts)
        return Counter(path.read_bytes() for path in files if path.is_file())

    def whole_tree(self):
        files = (path for path in self.root.rglob("*") if path.is_file() or path.is_symlink())
        return {p: (p.lstat().st_mode, p.exists() and p.read_bytes()) for p in files}

    def save(self, name=None):
        path = self.root / (name or self.random.choice(FILES))
        if path.is_dir() or path.is_symlink() or path.parent.is_file():
            return
        if path.exists():  # The user may give up a version of their own.
            self.versions.discard(path.read_bytes())
        self.log.append(f"save {path.name}")
        self.versions.add(content := f"user {len(self.log)}\n".encode())
        plant(self.root, {path: content})

    async def user_saves(self):
        self.save()

    async def user_commits(self):
        repository = self.root / self.random.choice(("", "vendor"))
        git(repository, "add", "--ignore-errors", "-A")
        git(repository, "commit", "-qm", str(len(self.log)), "--allow-empty")
        self.commits.append((repository, git(repository, "rev-parse", "HEAD").decode().strip()))

    # The kodas

    async def open(self, **options):
        koda = await self.start(auto=True, wait=False, **options)

        def answer(event):
            if isinstance(event, events.QuestionAsked) and not koda.all(events.StatusChanged):
                koda.send(commands.AnswerQuestion(event.id, Answer("y")))  # Auto mode on landlock.
            elif isinstance(event, events.QuestionAsked):
                keys = [choice.key for choice in event.question.choices]
                key = None if event.question.call_id else self.random.choice([*keys, "y", None])
                self.log.append(f"{event.question.title} {key}")
                koda.send(commands.AnswerQuestion(event.id, key and Answer(key)))

        koda.koda.subscribe(answer)
        await koda.wait_for(events.StatusChanged)
        return koda

    def pick(self):
        self.log.append(f"koda {(number := self.random.choice((0, 0, 1)))}")
        return self.kodas[number]

    async def turn(self, koda, *calls):
        self.log.append(str(calls))
        self.model.script(*(call(name, **arguments) for name, arguments in calls), say("Done."))
        await koda.koda.perform(commands.Prompt("Go."))

    def command(self):
        script = self.random.choice(SCRIPTS).format(*self.random.sample(FILES, 2))
        return "run_command", {"command": script, "access": "write"}

    def edit(self):
        name = self.random.choice(FILES)
        write = {"path": name, "content": f"agent {len(self.log)}\n"}
        return ("read_file", {"path": name}), ("write_file", write)

    async def agent_edits(self):
        await self.turn(self.pick(), *self.edit())

    async def agent_runs(self):
        await self.turn(self.pick(), self.command())

    async def user_saves_within_a_turn(self):
        """Either between two of its calls, or just before one's changes are recorded."""
        koda = self.pick()
        moment = self.random.choice((events.CallFinished, events.CallStarted))
        harmless = ("run_command", {"command": "touch made", "access": "write"})
        calls = [harmless] if moment is events.CallStarted else [self.command(), *self.edit()]
        stop = koda.koda.subscribe(lambda event: isinstance(event, moment) and self.save())
        await self.turn(koda, *calls)
        stop()

    async def both_kodas_work_at_once(self):
        first, second = self.random.sample(self.kodas, 2)
        self.log.append("at once")
        async with first.runtime.session.undo.checkpointed(f"slow-{len(self.log)}"):
            await self.turn(second, *self.random.choice((self.edit(), [self.command()])))

    async def undo(self):
        self.log.append("undo")
        await self.pick().koda.perform(commands.Undo())

    async def redo(self):
        self.log.append("redo")
        await self.pick().koda.perform(commands.Redo())

    async def rewind(self):
        self.log.append("rewind")
        turn = self.random.randint(1, 4)
        await self.pick().koda.perform(commands.Rewind(turn, conversation=False, files=True))

    # A task

    async def in_task(self):
        if not self.task:
            self.task = await self.open(task=f"t{len(self.log)}")
        return self.task

    async def a_task_works(self):
        task, before = await self.in_task(), self.whole_tree()
        self.log.append("in the task")
        await self.turn(task, *self.random.choice((self.edit(), [self.command()])))
        if self.random.random() < 0.3:
            await task.koda.perform(commands.Undo())
        assert self.whole_tree() == before, "\n".join(self.log)

    async def a_task_is_merged(self):
        """What the user wrote in the task counts as theirs too, once the task is gone."""
        await self.a_task_works()
        task, home = self.task.koda, self.pick().koda
        plant(task.workspace.root, {f"from_{task.task}": (work := f"work {len(self.log)}\n")})
        self.save()
        before = self.whole_tree()
        if (await task.tasks.merge(task.task, home.perform)).conflicts:
            self.log.append("a conflict")
            assert self.whole_tree() == before, "\n".join(self.log)
            self.model.script(say("I leave it as it is."))
            await task.perform(await task.tasks.hand_back_conflicts(task.task, task.perform))
            return
        self.log.append("merged")
        assert (self.root / f"from_{task.task}").read_text() == work, "\n".join(self.log)
        if self.random.random() < 0.5:
            await home.perform(commands.Undo())
            assert self.whole_tree() == before, "\n".join(self.log)
            assert f"from_{task.task}" in await task.tasks.unmerged(task.task)
        else:
            self.versions.add(work.encode())
            await self.task.stop()
            await task.tasks.drop(task.task)
            self.task = None

    async def koda_is_killed(self):
        """The session file is cut where the kill fell: in a command, an undo or a redo."""
        koda = self.pick()
        during = self.random.choice(("command", "undo", "redo"))
        self.log.append(f"killed in {during}")
        await self.turn(koda, self.command())
        session = koda.koda.session_id
        await koda.stop()
        path = session_file.SessionFile(self.workspace, session).path
        if during == "command":
            saved = path.read_bytes()
            path.write_bytes(saved[: saved.rindex(b'{"type":"FilesChanged"')])
        else:
            rig = UndoRig(self.workspace, session)
            rig.answers = ["y"] * 50
            if during == "redo":
                await rig.undo.undo()
            with mortal(self.monkeypatch, self.random.randint(0, 6)):
                await getattr(rig.undo, during)()
        self.kodas[self.kodas.index(koda)] = await self.open(resume=session)

    # The invariant

    def check_commits(self):
        for repository in {repository for repository, _ in self.commits}:
            git(repository, "fsck", "--no-dangling")
            git(repository, "ls-files")
            history = git(repository, "rev-list", "--all").decode().split()
            assert {commit for place, commit in self.commits if place == repository} <= {*history}

    async def check_versions(self):
        sessions = [koda.koda.session_id for koda in self.kodas]
        for koda in self.kodas:
            await koda.stop()
        self.kodas.clear()
        gc.collect()
        missing = self.versions - self.on_disk().keys()
        saved = (s for s in sessions if session_file.SessionFile(self.workspace, s).path.exists())
        rigs = [UndoRig(self.workspace, session) for session in saved]
        for key in "yy1234":
            for rig in rigs:

                def answer(rig=rig, key=key):
                    return key if key in [c.key for c in rig.questions[-1].choices] else "y"

                rig.answers = [answer] * 1000
                for step in (rig.undo.redo, rig.undo.undo):
                    idle = 0
                    while missing and idle < 2 and await step(quietly=True) is not None:
                        missing -= self.on_disk().keys()
                        last = rig.all(events.FilesRestored)[-1]
                        idle = 0 if last.finished or last.changes else idle + 1
        assert not missing, "\n".join(self.log)
        assert not list(self.root.rglob(".koda-*"))


ACTIONS = {
    World.user_saves: 3,
    World.user_commits: 1,
    World.agent_edits: 2,
    World.agent_runs: 4,
    World.user_saves_within_a_turn: 2,
    World.both_kodas_work_at_once: 1,
    World.undo: 3,
    World.redo: 2,
    World.rewind: 1,
    World.a_task_works: 1,
    World.a_task_is_merged: 3,
    World.koda_is_killed: 1,
}


@pytest.mark.parametrize("tier", [Tier.NAMESPACES, Tier.LANDLOCK])
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_version_and_no_commit_is_lost(koda, model, workspace, monkeypatch, tier, seed):
    monkeypatch.setattr("tui.runtime.sandbox.tiers.candidates", lambda: [tier])
    world = World(f"{tier} {seed}", koda, model, workspace, monkeypatch)
    for name in FILES:
        world.save(name)
    for repository in (world.root / "vendor", world.root):
        git(repository, "init", "-qb", "main")
        plant(repository, {".git/info/exclude": "vendor\n"})
        git(repository, "add", "-A")
        git(repository, "commit", "-qm", "First")
        world.commits.append((repository, git(repository, "rev-parse", "HEAD").decode().strip()))
    world.kodas = [await world.open(), await world.open()]
    if world.kodas[0].koda.status.sandbox != tier:
        pytest.skip(f"there is no {tier} tier here")
    assert world.kodas[0].koda.status.mode == "auto"
    for action in world.random.choices([*ACTIONS], [*ACTIONS.values()], k=STEPS):
        await action(world)
    world.check_commits()
    await world.check_versions()
