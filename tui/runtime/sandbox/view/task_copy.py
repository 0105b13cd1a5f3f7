"""What changes in a launch when the workspace is a task's copy of another. All of it blocks."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.util import dirs
from tui.runtime.util.atomic import write_atomically
from tui.runtime.workspace.workspace import Workspace


def replace_original(layout: Layout, workspace: Workspace, tier: Tier) -> None:
    """Takes the original out of the view. The namespace tier shows the copy in its place."""
    if not workspace.original:
        return
    view, original = layout.view, str(workspace.original.top)
    own = [os.path.realpath(folder) for folder in dirs.own_dirs()]
    for table in (view.layers, view.links, layout.stand_ins, layout.private):
        for path in [path for path in table if within(path, original)]:
            if not any(within(path, folder) for folder in own):
                del table[path]
    view.pins -= {path for path in view.pins if within(path, original)}
    view.hide(original)
    if tier == Tier.NAMESPACES:
        layout.alias = original
    else:
        view.show([_site_folder(workspace)])


def environment(env: dict[str, str], layout: Layout, workspace: Workspace) -> dict[str, str]:
    """Without an alias, PATH, VIRTUAL_ENV or an editable install would run the original's code."""
    if not workspace.original or layout.alias:
        return env
    original, copy = str(workspace.original.top), str(workspace.top)
    naming_it = re.compile(rf"(?<![^:= ]){re.escape(original)}(?![^/: ])")
    env = {name: naming_it.sub(lambda _: copy, value) for name, value in env.items()}
    search = ":".join(filter(None, (str(_site_folder(workspace)), env.get("PYTHONPATH"))))
    return env | {"PYTHONPATH": search, "KODA_TASK_ORIGINAL": original, "KODA_TASK_COPY": copy}


def _site_folder(workspace: Workspace) -> Path:
    folder = dirs.private(workspace.top.with_name(f"{workspace.top.name}.python"))
    if not (file := folder / "sitecustomize.py").exists():
        write_atomically(file, Path(__file__).with_name("task_site.py").read_bytes())
    return folder


def shield_hard_links(layout: Layout, workspace: Workspace) -> None:
    """Lays an overlay on each writable folder whose files are also the original's."""
    for folder in map(str, workspace.linked):
        is_there = os.path.isdir(folder) and os.path.realpath(folder) == folder
        if is_there and layout.view.at(folder) == "write":
            shelf = workspace.top.with_name(f"{workspace.top.name}.changes")
            upper = str(dirs.private(shelf / os.urandom(6).hex()))
            os.chmod(upper, stat.S_IMODE(os.stat(folder).st_mode))
            layout.view.layers[folder] = "write"
            layout.view.pin(folder)
            layout.private[folder] = [upper, folder]
            layout.to_merge[upper] = folder


def merge_changes(layout: Layout) -> None:
    """Moves each overlay's changes into its folder. No file is ever written in place."""
    for upper, folder in layout.to_merge.items():
        if os.path.realpath(folder) == folder:
            _merge(upper, folder)
        for each in (upper, f"{upper}.work-{layout.token}"):
            remove_tree(each)
        with suppress(OSError):
            Path(upper).parent.rmdir()


def _merge(upper: str, lower: str) -> None:
    """An overlay marks a removal with a device file, and a replaced folder with an attribute."""
    ahead, modes = [(upper, lower)], []
    while ahead:
        changed, folder = ahead.pop()
        modes.append((folder, stat.S_IMODE(os.lstat(changed).st_mode)))
        for each in (changed, folder):
            os.chmod(each, stat.S_IRWXU)
        for entry in list(os.scandir(changed)):
            target, is_folder = f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)
            was_folder = os.path.isdir(target) and not os.path.islink(target)
            if was_folder and (not is_folder or _is_opaque(entry.path)):
                remove_tree(target)
            elif not was_folder:
                with suppress(FileNotFoundError):
                    os.unlink(target)
            if is_folder:
                os.makedirs(target, exist_ok=True)
                ahead.append((entry.path, target))
            elif not stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode):
                os.rename(entry.path, target)
    for folder, mode in reversed(modes):
        os.chmod(folder, mode)


def _is_opaque(folder: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
