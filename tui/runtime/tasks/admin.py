"""Lists, merges and drops a workspace's tasks, for the console and the command line alike."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from anyio import to_thread

from tui.runtime.protocol.commands import ApplyFiles, Prompt
from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.storage import session_file
from tui.runtime.tasks import changes
from tui.runtime.tasks.merge import MergePlan, plan_merge
from tui.runtime.tasks.task import Task, free_name, tasks_of
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

Apply = Callable[[ApplyFiles], Awaitable[object]]
_RESOLVE = (
    "This task can't be merged, because the user has changed the same files since it started. "
    "Resolve each conflict so that both changes survive, remove the conflict markers, and check "
    'the result. Between markers, "workspace" is the user\'s version and "task" is yours.'
)
_WITHOUT_MARKERS = (
    "A conflict without markers now has the user's version, and yours, if any, is beside it with "
    "the suffix .task. Leave the right one under the real name, and no .task file."
)


@dataclass(frozen=True)
class TaskInfo:
    name: str
    created: float
    is_open: bool
    prompt: str  # the first of its latest session
    changed: int  # files
    left_out: tuple[str, ...]  # what a merge would not bring over
    path: str


class Tasks:
    def __init__(self, original: Workspace) -> None:
        self._original = original

    async def list(self) -> tuple[TaskInfo, ...]:
        return await to_thread.run_sync(lambda: tuple(map(_describe, tasks_of(self._original))))

    async def info(self, name: str) -> TaskInfo:
        return await to_thread.run_sync(lambda: _describe(self._existing(name)))

    async def free_name(self, prompt: str) -> str:
        return await to_thread.run_sync(free_name, self._original, prompt)

    async def versions(self, name: str) -> tuple[FileVersions, ...]:
        return await to_thread.run_sync(lambda: tuple(changes.versions_of(self._existing(name))))

    async def drop(self, name: str) -> None:
        await to_thread.run_sync(lambda: self._existing(name).remove())

    async def plan(self, name: str) -> MergePlan:
        return await to_thread.run_sync(lambda: plan_merge(self._existing(name)))

    async def unmerged(self, name: str) -> tuple[str, ...]:
        """What would be lost if the task were dropped now."""
        try:
            plan = await self.plan(name)
        except (KodaError, OSError):
            await self.info(name)  # It raises if there is no such task.
            return ("its copy, which can't be compared with your files",)
        return (*plan.files, *(each.path for each in plan.conflicts), *plan.left_out)

    async def merge(self, name: str, apply: Apply) -> MergePlan:
        """`apply` changes the user's files in one step. With a conflict, it is not called."""
        plan, original = await self.plan(name), self._original
        if plan.files and not plan.conflicts:
            files, expected = (_from_root(original, each) for each in (plan.files, plan.expected))
            await apply(ApplyFiles(files, f"The user merged the task {name}.", expected))
        if not plan.conflicts:
            await to_thread.run_sync(Task(original, name).base.merged.add, plan.brought)
        return plan

    async def hand_back_conflicts(self, name: str, apply: Apply) -> Prompt:
        """Writes each conflict into the task's own files, and gives the prompt that explains it."""
        task, conflicts = Task(self._original, name), (await self.plan(name)).conflicts
        if not conflicts:
            raise KodaError("There is no conflict any more. Merge it again.")
        files, expected, taken = (dict[str, FileContent | None]() for _ in range(3))
        for each in conflicts:
            if (each.yours or each.theirs) and not each.is_old:
                taken[each.path] = each.yours
                files[each.path], expected[each.path] = each.marked or each.yours, each.theirs
                if each.theirs and not each.marked:
                    files[f"{each.path}.task"], expected[f"{each.path}.task"] = each.theirs, None
        if files:
            files, expected = (_from_root(task.workspace, each) for each in (files, expected))
            summary = "koda wrote the user's conflicting changes into these files."
            await apply(ApplyFiles(files, summary, expected))
            await to_thread.run_sync(task.base.merged.forget, taken)
            await to_thread.run_sync(task.base.taken.add, taken)
        lines = (f"- {each.path}: {each.reason}" for each in conflicts)
        more = [_WITHOUT_MARKERS] * any(not each.marked for each in conflicts)
        return Prompt("\n".join((_RESOLVE, *more, *lines)), "Resolve the merge conflicts.")

    def _existing(self, name: str) -> Task:
        if not (task := Task(self._original, name)).exists:
            raise KodaError(f"There is no task {task.name}. koda task list shows them.")
        return task


def _describe(task: Task) -> TaskInfo:
    """A damaged task is described too, so that it can be dropped."""
    with suppress(KodaError, OSError):
        found, latest = changes.changes_of(task), next(session_file.listing(task.workspace), None)
        prompt, root = "".join(latest.prompts[:1]) if latest else "", str(task.workspace.root)
        figures = len(found.files), tuple(found.left_out)
        return TaskInfo(task.name, task.record.created, task.is_open, prompt, *figures, root)
    return TaskInfo(task.name, 0, task.is_open, "", 0, ("its damaged copy",), str(task.top))


def _from_root(
    workspace: Workspace, files: Mapping[str, FileContent | None]
) -> dict[str, FileContent | None]:
    return {changes.from_root(workspace, path): content for path, content in files.items()}
