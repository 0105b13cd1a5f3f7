"""Turns a launch into what it may see and what it starts with. All of it blocks."""

import os
import re
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.git import config_files, repos
from tui.runtime.sandbox.helper.wire import Kind, Layers, within
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.view import environment, toolchains
from tui.runtime.sandbox.view.layout import CONFIG_NAMES, VISIBLE, Layout, View, trace
from tui.runtime.sandbox.view.secret_index import Findings, Index, index_of, own_folders
from tui.runtime.sandbox.view.tmp import SharedTmp
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError

MAX_MASKS = 10_000
MAX_SEEDS = 2000
MAX_SEED_BYTES = 64 * 2**20
_CACHE = re.compile(r"cache|\.tsbuildinfo$|\.coverage$", re.IGNORECASE)


def new_scratch() -> Path:
    """Among koda's own folders, so that a grant of /tmp doesn't take it in."""
    try:
        shelf = dirs.private(dirs.private(dirs.cache_dir()) / "sandbox")
        return Path(tempfile.mkdtemp(prefix="", dir=shelf)).resolve()
    except OSError:  # a home that can't be written, as in some containers
        return Path(tempfile.mkdtemp(prefix="koda-")).resolve()


class Planner:
    def __init__(self, workspace: Path, scratch: Path, tmp: SharedTmp) -> None:
        self._workspace = workspace
        self._root = str(workspace)
        self._scratch = scratch
        self._lock = threading.Lock()
        self._indexes: dict[str, Index] = {}  # held, so that the next launch needs no walk
        self._own = own_folders()
        self._home = os.path.realpath(Path.home())
        self._tools: tuple[object, View] | None = None
        self._settings = dirs.private(scratch / "settings")
        self._settings_env: dict[str, str] = {}
        self._git_configs = config_files.with_includes(config_files.user_files())
        for config in (*self._git_configs, *repos.Repository(f"{workspace}/.git").configs):
            config_files.without_logins(
                toolchains.read_settings(config)
            )  # before read_file gets one
        lasts = within(str(scratch), os.path.realpath(dirs.cache_dir()))
        self._cache = (scratch.parent if lasts else scratch) / dirs.folder_key(workspace)
        self._tmp = tmp

    def plan(self, launch: Launch, tier: Tier) -> Layout:
        is_server, policy = launch.workspace == "absent", launch.policy
        if policy is None:
            return Layout(str(self._tmp.folder) if is_server else self._root)
        layout = Layout(self._root, self._system() if is_server else self._toolchains())
        if is_server:
            self._furnish_server(layout, tier)
        else:
            self._furnish_command(layout, launch, tier)
        self._grant(layout, policy)
        for folder in (*self._own, str(self._scratch)):
            if layout.view.at(folder) == "write":
                dirs.private(Path(folder))  # or the command could make it, and fill it
            layout.view.hide(folder)
        layout.view.show(launch.program)
        covers = self._covers(layout, launch)
        if layout.searched:
            from tui.runtime.sandbox.git.layers import GitLayout  # which the probe does without

            GitLayout(
                layout, launch, tier, self._workspace, self._scratch, self._git_configs, covers
            ).add()
        if launch.writes_git:
            layout.unmasked |= repos.already_indexed(p for p in covers if covers[p] == "mask")
        layout.view.layers |= {
            path: kind
            for path, kind in covers.items()
            if kind != "mask" or path not in layout.unmasked
        }
        if tier == Tier.SEATBELT:  # its rules are by name, so they hold for what isn't there yet
            names = (f"{self._root}/{name}" for name in CONFIG_NAMES)
            layout.view.layers |= {n: "read" for n in names if layout.view.at(n) == "write"}
        masks = [path for path, kind in layout.view.layers.items() if kind == "mask"]
        # Moved into node_modules, say, a secret file would not be masked the next time.
        for path in covers if tier == Tier.SEATBELT else (*masks, *layout.steering & covers.keys()):
            layout.view.pin(path)
        if tier == Tier.SEATBELT:  # where the folder of a layer stays put
            for folder in layout.view.pins:
                layout.view.layers.setdefault(folder, "write")
        if masks and tier != Tier.SEATBELT and (policy.write_paths or not is_server):
            layout.view.show([self._settings])
            # With Landlock git sees the real file's times. If it could write them into the index
            # beside the old content, the user's git would take an edited secret for unchanged.
            as_indexed = tier == Tier.NAMESPACES
            layout.env |= repos.ignoring(
                masks, self._git_configs, self._settings, as_indexed=as_indexed
            )
        return layout

    def late_covers(self, layout: Layout, launch: Launch) -> Layers:
        """For a running launch: all but the new files that it may have made itself."""
        return {
            path: kind
            for path, kind in self._covers(layout, launch).items()
            if layout.view.at(path) != "write"
        }

    def _search(self, layout: Layout, root: str) -> None:
        layout.searched[root] = self._indexes[root] = index_of(root)

    def _covers(self, layout: Layout, launch: Launch) -> Layers:
        """The secret and protected files, as they are now."""
        view, covers, masks = layout.view, Layers(), Layers()
        for root, index in layout.searched.items():
            is_overlaid = view.layers.get(root) == "overlay"
            found = index.current(owners=is_overlaid and os.geteuid() != 0)
            if len(found.secrets) > MAX_MASKS:
                raise KodaError(
                    f"{root} has over {MAX_MASKS:,} files named like keys or credentials, too "
                    "many to mask. Work in, or grant, a smaller folder."
                )
            for path in {*found.protected, *found.repositories} - {root}:
                covers |= self._protection(view, path, launch, path in found.repositories)
            for path in set(found.secrets) - layout.unmasked:
                if view.at(path) in ("read", "write", "overlay", "mask"):
                    masks[path] = "mask"
            if is_overlaid and not layout.seeds:
                self._seed(layout, found)
        return covers | masks

    def _protection(self, view: View, path: str, launch: Launch, is_git: bool) -> Layers:
        wanted: dict[str, Kind] = {path: "read", os.path.realpath(path): "read"}
        if is_git and os.path.isdir(path) and not os.path.islink(path):
            if launch.workspace == "absent":  # granted to write there, with no one to ask later
                wanted = {path: "write", f"{path}/hooks": "read", f"{path}/config": "read"}
            elif launch.writes_git:
                return {}
        return {
            place: kind
            for place, kind in wanted.items()
            if view.at(place) == "write" or view.layers.get(place) == "read"
        }

    def _system(self) -> View:
        view = View()
        view.show(toolchains.SYSTEM)
        for path in (*toolchains.private_system_files(), self._home, self._root):
            if path not in view.layers:  # home or the workspace may lie below /usr or /opt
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
                self._tools = fingerprint, view
            return self._tools[1].copy()

    def _may_show_unasked(self, path: str) -> bool:
        real, links = trace(path)
        is_planted = any(within(link, self._root) for link in links) and self._root != self._home
        is_own = any(within(real, folder) for folder in self._own)
        return not (is_planted or is_own or within(self._home, real))

    def _furnish_server(self, layout: Layout, tier: Tier) -> None:
        if tier == Tier.NAMESPACES:
            layout.cwd = self._home if self._home != "/" else "/tmp"
            layout.view.layers |= {"/tmp": "memory", layout.cwd: "memory"}
            layout.view.links |= trace(str(Path.home()))[1]
        else:
            in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else self._scratch
            layout.cwd = self._private_folder(layout, in_memory)
            layout.env |= {"HOME": layout.cwd, "TMPDIR": layout.cwd}

    def _furnish_command(self, layout: Layout, launch: Launch, tier: Tier) -> None:
        view, writes = layout.view, launch.workspace == "writable"
        kind: Kind = "write" if writes else "overlay" if tier == Tier.NAMESPACES else "read"
        packages, cargo = self._package_cache()
        view.layers |= {str(packages): kind, str(cargo): kind}
        layout.env |= self._settings_env | environment.package_caches(packages)
        layout.env["CARGO_HOME"] = str(cargo)
        users_cargo = toolchains.folder_from("CARGO_HOME", ".cargo")
        if not writes and not (cargo / "registry").exists() and (users_cargo / "registry").exists():
            view.show([users_cargo / "registry"])  # with no network, it needs what the user fetched
            layout.env["CARGO_HOME"] = str(users_cargo)
        if tier == Tier.NAMESPACES:
            layout.tmp = str(self._tmp.folder), kind
            layout.env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # each layer is a mount
            layout.read_only_env = environment.caches_out_of_workspace("/tmp")
        else:
            view.layers[str(self._tmp.folder)] = kind
            layout.env["TMPDIR"] = str(self._tmp.folder)
            if not writes:
                own = layout.env["TMPDIR"] = self._private_folder(layout, self._scratch)
                layout.env |= environment.package_caches(Path(own))
                layout.env |= environment.caches_out_of_workspace(own)
                layout.env["GOPATH"] = f"{packages}/gopath"
        view.place(self._root, kind)
        self._search(layout, self._root)
        if repository := repos.outside_repository(self._workspace):
            view.layers[str(repository)] = kind if launch.writes_git or not writes else "read"

    def _private_folder(self, layout: Layout, inside: Path | str) -> str:
        """The keeper makes it, so that a launch that never starts leaves nothing behind."""
        folder = f"{os.path.realpath(inside)}/koda-{os.urandom(6).hex()}"
        layout.scratch.append(folder)
        layout.view.layers[folder] = "write"
        return folder

    def _package_cache(self) -> tuple[Path, Path]:
        packages, cargo = self._cache / "packages", self._cache / "cargo"
        if not (packages.is_dir() and cargo.is_dir()):
            dirs.private(packages)
            dirs.private(cargo)
            settings = toolchains.folder_from("CARGO_HOME", ".cargo") / "config.toml"
            with suppress(FileExistsError):
                if settings.exists() and not toolchains.holds_credential(
                    toolchains.read_settings(settings)
                ):
                    (cargo / "config.toml").symlink_to(settings)
        return packages, cargo

    def _grant(self, layout: Layout, policy: Policy) -> None:
        view = layout.view
        changeable = [self._root, *map(os.path.realpath, policy.write_paths)]
        for path in (*policy.write_paths, *policy.paths):
            real, links = trace(str(path))
            # A link that a command could have planted grants only what lies in the same folder.
            if any(within(a, f) and not within(real, f) for a in links for f in changeable):
                continue
            if any(
                within(real, os.path.realpath(f)) for f in (dirs.config_dir(), dirs.state_dir())
            ):
                continue
            writes = path in policy.write_paths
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

    def _seed(self, layout: Layout, found: Findings) -> None:
        """Caches first, since they are what a read command rewrites; then from the top down."""
        names = [path[len(self._root) + 1 :] for path in found.foreign]
        names.sort(key=lambda name: (not _CACHE.search(name), name.count("/")))
        room = MAX_SEED_BYTES
        for name in names[:MAX_SEEDS]:
            with suppress(OSError):
                size = (self._workspace / name).lstat().st_size
                if size <= room:
                    room -= size
                    layout.seeds.append(name)
        if len(layout.seeds) < len(names):
            layout.env |= layout.read_only_env
