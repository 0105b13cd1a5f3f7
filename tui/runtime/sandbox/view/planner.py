"""Turns a launch into what it may see and what it starts with. All of it blocks."""

import os
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox import seatbelt
from tui.runtime.sandbox.git import config_files, repos
from tui.runtime.sandbox.helper.wire import Kind, Layers, within
from tui.runtime.sandbox.host_files import own_folders, trace
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.view import environment, task_copy, toolchains
from tui.runtime.sandbox.view.covers import Covers
from tui.runtime.sandbox.view.layout import CONFIG_NAMES, VISIBLE, Layout, View
from tui.runtime.sandbox.view.mentions import Mentions
from tui.runtime.sandbox.view.secret_index import Index, index_of
from tui.runtime.sandbox.view.tmp import SharedTmp
from tui.runtime.sandbox.view.tool_folders import ToolFolders
from tui.runtime.util import dirs
from tui.runtime.util.text import read_settings
from tui.runtime.workspace.workspace import Workspace

_NAMES_TMP = re.compile(r"(?<![\w./-])/tmp\b")


def new_scratch() -> Path:
    """It lies among koda's own folders, so that a grant of /tmp does not include it."""
    try:
        shelf = dirs.private(dirs.private(dirs.cache_dir()) / "sandbox")
        return Path(tempfile.mkdtemp(prefix="", dir=shelf)).resolve()
    except OSError:  # Home cannot be written in some containers.
        return Path(tempfile.mkdtemp(prefix="koda-")).resolve()


class Planner:
    def __init__(self, workspace: Workspace, scratch: Path, tmp: SharedTmp) -> None:
        self.needs_tmp: set[str] = set()  # the commands that have failed for want of /tmp
        self._workspace = workspace
        self._root, self._top = str(workspace.root), str(workspace.top)
        self._scratch, self._tmp = scratch, tmp
        self._lock = threading.Lock()
        self._indexes: dict[str, Index] = {}  # They are held so that the next launch needs no walk.
        self._own = own_folders()
        self._home = os.path.realpath(Path.home())
        self._tools: tuple[object, View] | None = None
        self._settings = dirs.private(scratch / "settings")
        self.programs = scratch / "programs"  # They go first on the PATH on macOS.
        self._settings_env: dict[str, str] = {}
        self._git_configs = config_files.with_includes(config_files.user_files())
        # This has their logins redacted before a file tool can read one.
        for config in (*self._git_configs, *repos.Repository(f"{self._top}/.git").configs):
            config_files.without_logins(read_settings(config))
        lasts = within(str(scratch), os.path.realpath(dirs.cache_dir()))
        cache = (scratch.parent if lasts else scratch) / dirs.folder_key(workspace.project)
        self._tool_folders = ToolFolders(cache, scratch, self._may_show_unasked)

    def plan(self, launch: Launch, tier: Tier, token: str = "") -> Layout:
        is_server, policy = launch.workspace == "absent", launch.policy
        if policy is None:
            return Layout(str(self._tmp.folder) if is_server else self._root)
        view = self._system() if is_server else self._toolchains()
        layout = Layout(self._root, view, top=self._top, refuses_secrets=launch.can_change_things)
        layout.token = token or os.urandom(6).hex()
        mentions = Mentions(launch.argv, self._workspace)
        if is_server:
            self._furnish_server(layout, tier)
        else:
            self._show_workspace(layout, launch, tier)
        self._grant(layout, policy)
        if not is_server:
            self._show_tool_folders(layout, launch, tier, mentions)
            self._show_tmp(layout, launch, tier, mentions)
        for folder in (*self._own, str(self._scratch)):
            if view.at(folder) == "write":
                dirs.private(Path(folder))  # Otherwise the command could make it and fill it.
            view.hide(folder)
        view.show(launch.program)
        if tier == Tier.SEATBELT:  # It cannot show one file in place of another.
            layout.refuses_secrets = True
            seatbelt.write_programs(self.programs)
            view.show([self.programs])
            layout.env["xcrun_db"] = f"{layout.env['TMPDIR']}/xcrun_db"
        self._cover(layout, launch, tier)
        task_copy.replace_original(layout, self._workspace, tier)
        if tier == Tier.NAMESPACES:
            task_copy.shield_hard_links(layout, self._workspace)
        return layout

    def late_covers(self, layout: Layout, launch: Launch) -> Layers:
        """For a running launch. It leaves out new files that the launch may have made itself."""
        covers = Covers(layout, launch, self._workspace).current()
        return {path: kind for path, kind in covers.items() if layout.view.at(path) != "write"}

    def _cover(self, layout: Layout, launch: Launch, tier: Tier) -> None:
        """Masks the secret files, protects koda's and git's, and applies the deny rules."""
        view, finder = layout.view, Covers(layout, launch, self._workspace)
        covers = finder.current()
        if re.search(r"\bgit\b", " ".join(launch.argv)):
            finder.redact_tokens(covers)
        if layout.searched:
            from tui.runtime.sandbox.view.git_layers import GitLayout  # The probe does not need it.

            top = self._workspace.top
            GitLayout(layout, launch, tier, top, self._scratch, self._git_configs, covers).add()
        if launch.writes_git:
            secrets = (p for p in covers if covers[p] == "mask" and p not in layout.forbidden)
            for path in repos.already_indexed(secrets):
                layout.unmasked.add(path)
                del covers[path]
        finder.apply(covers, self._settings if tier != Tier.SEATBELT else None)
        if tier == Tier.SEATBELT:  # Its rules go by name, so they hold for files not yet made.
            names = (f"{top}/{name}" for top in {self._root, self._top} for name in CONFIG_NAMES)
            view.layers |= {name: "read" for name in names if view.at(name) == "write"}
        masks = [path for path, kind in view.layers.items() if kind == "mask"]
        # A secret file that was moved into node_modules would not be masked the next time.
        for path in (
            covers if tier == Tier.SEATBELT else (*masks, *layout.git_controls & covers.keys())
        ):
            view.pin(path)
        if tier == Tier.SEATBELT:  # There, the folder of a layer cannot be moved.
            for folder in view.pins:
                view.layers.setdefault(folder, "write")
        # A secret file that may be read must still not be committed, so git ignores it too.
        if (ignored := [*masks, *finder.granted]) and (
            launch.workspace != "absent" or launch.can_change_things
        ):
            view.show([self._settings])
            # With Landlock, git sees the real file's times. If it could write them into the index
            # beside the old content, the user's git would take an edited secret for unchanged.
            as_indexed = tier == Tier.NAMESPACES
            layout.env |= repos.ignoring(
                ignored, self._git_configs, self._settings, as_indexed=as_indexed
            )

    def _search(self, layout: Layout, root: str) -> None:
        layout.searched[root] = self._indexes[root] = index_of(root)

    def _system(self) -> View:
        view = View()
        view.show(toolchains.system_folders())
        # Home or the workspace may lie below /usr or /opt.
        for path in (*toolchains.private_system_files(), self._home, self._top):
            if path not in view.layers:
                view.hide(path)
        view.show(toolchains.certificates())
        return view

    def _toolchains(self) -> View:
        with self._lock:
            fingerprint = toolchains.fingerprint(self._workspace, self._git_configs)
            if self._tools is None or self._tools[0] != fingerprint:
                view = self._system()
                self._git_configs = config_files.with_includes(config_files.user_files())
                for_git, git_env = config_files.for_commands(self._settings)
                wanted = (*toolchains.toolchains(self._workspace), *for_git)
                view.show(path for path in wanted if self._may_show_unasked(str(path)))
                self._settings_env = environment.registry_settings(self._settings) | git_env
                view.show([self._settings])
                self._tool_folders.look_up()
                self._tools = fingerprint, view
            return self._tools[1].copy()

    def _may_show_unasked(self, path: str) -> bool:
        real, links = trace(path)
        is_planted = any(within(link, self._top) for link in links) and self._top != self._home
        is_own = any(within(real, folder) for folder in self._own)
        return not (is_planted or is_own or within(self._home, real))

    def _furnish_server(self, layout: Layout, tier: Tier) -> None:
        if tier == Tier.NAMESPACES:
            layout.cwd = self._home if self._home != "/" else "/tmp"
            layout.view.layers |= {"/tmp": "memory", layout.cwd: "memory"}
            layout.view.links |= trace(str(Path.home()))[1]
        else:
            layout.cwd = self._own_folder(layout, in_memory=True)
            layout.env |= {"HOME": layout.cwd} | environment.temporary_folder(layout.cwd)
            layout.redirects["/dev/shm"] = [layout.cwd]

    def _show_workspace(self, layout: Layout, launch: Launch, tier: Tier) -> None:
        """All of the repository can be read, and a write call can change the workspace."""
        view, writes = layout.view, launch.workspace == "writable"
        kind: Kind = "write" if writes else "overlay" if tier == Tier.NAMESPACES else "read"
        layout.env |= self._settings_env
        if writes and not launch.writes_repository and self._top != self._root:
            view.place(self._top, "read")
            view.place(self._root, "write")
            git = f"{self._top}/.git"
            if launch.writes_git and os.path.isdir(git) and not os.path.islink(git):
                view.layers[git] = "write"
        else:
            view.place(self._top, kind)
        self._search(layout, self._top)
        if repository := repos.outside_repository(self._workspace.top):
            view.layers[str(repository)] = kind if launch.writes_git or not writes else "read"
        if tier == Tier.NAMESPACES:
            layout.env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # Each layer is a mount.
            layout.read_only_env = environment.caches_out_of_workspace("/tmp")

    def _show_tool_folders(
        self, layout: Layout, launch: Launch, tier: Tier, mentions: Mentions
    ) -> None:
        layers, writes = layout.view.layers, launch.workspace == "writable"
        real = [path for path, kind in layers.items() if kind in ("write", "overlay")]
        with self._lock:
            if tier == Tier.NAMESPACES:
                self._tool_folders.lay_over(layout, mentions.names, real)
            else:
                self._tool_folders.point_at(layout, mentions.names, real, writes)
        # Yarn fails if it can see ~/.npmrc but not read it, so it gets the copy without logins.
        npmrc, copy = (
            os.path.realpath(f"{self._home}/.npmrc"),
            layout.env.get("NPM_CONFIG_USERCONFIG"),
        )
        is_used = tier == Tier.LANDLOCK and not mentions.names.isdisjoint(("yarn", "yarn.lock"))
        if is_used and copy and layout.view.at(npmrc) is None:
            layout.stand_ins[npmrc] = copy

    def _show_tmp(self, layout: Layout, launch: Launch, tier: Tier, mentions: Mentions) -> None:
        view, folders = layout.view, [str(self._tmp.folder)]
        if tier == Tier.NAMESPACES:
            if "/tmp" not in view.layers:
                layout.private["/tmp"] = folders
            return
        view.layers[folders[0]] = "write" if launch.workspace == "writable" else "read"
        if launch.workspace != "writable":
            folders.insert(0, self._own_folder(layout))
            layout.env |= environment.caches_out_of_workspace(folders[0])
        layout.env |= environment.temporary_folder(folders[0])
        if tier == Tier.LANDLOCK and view.at("/dev/shm") != "write":
            layout.redirects["/dev/shm"] = [self._own_folder(layout, in_memory=True)]
        # Redirecting /tmp slows every look at a file, so only a command that needs it gets it.
        may_redirect = tier == Tier.LANDLOCK and view.at("/tmp") not in VISIBLE
        if may_redirect and (
            mentions.command in self.needs_tmp or _NAMES_TMP.search(mentions.text)
        ):
            layout.redirects["/tmp"] = folders
            layout.env |= environment.CD_INTO_TMP

    def _own_folder(self, layout: Layout, *, in_memory: bool = False) -> str:
        """The monitor makes it, so that a launch that never starts leaves nothing behind."""
        is_there = in_memory and sys.platform == "linux" and os.access("/dev/shm", os.W_OK)
        inside = os.path.realpath("/dev/shm") if is_there else self._tmp.base
        folder = f"{inside}/koda-{layout.token}-{len(layout.scratch)}"
        layout.scratch.append(folder)
        layout.view.layers[folder] = "write"
        return folder

    def _grant(self, layout: Layout, policy: Policy) -> None:
        view = layout.view
        changeable = [self._top, *map(os.path.realpath, policy.write_paths)]
        shut = [os.path.realpath(folder) for folder in (dirs.config_dir(), dirs.state_dir())]
        for granted in (*policy.write_paths, *policy.paths):
            path = self._workspace.in_copy(granted)
            real, links = trace(str(path))
            # A link that a command could have planted grants only what lies in the same folder.
            if any(within(a, f) and not within(real, f) for a in links for f in changeable):
                continue
            if any(within(real, folder) for folder in shut):
                continue
            writes = granted in policy.write_paths
            if writes and not path.suffix:
                with suppress(OSError):
                    Path(real).mkdir(parents=True, exist_ok=True)
            if not os.path.exists(real):
                continue
            view.links |= links
            layout.unmasked.add(real)
            if path.is_socket():
                view.layers[real] = "socket"
            elif writes:
                view.place(real, "write")
            elif view.at(real) not in VISIBLE:
                view.layers[real] = "read"
            is_covered = any(within(real, root) for root in layout.searched)
            is_koda_made = any(within(real, folder) for folder in self._own)
            if path.is_dir() and not (is_covered or is_koda_made or within(real, "/dev")):
                self._search(layout, real)
