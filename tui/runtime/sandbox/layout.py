"""Turns a launch into what it may see and what it starts with. All of it blocks."""

import os
import re
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime import places
from tui.runtime.errors import KodaError
from tui.runtime.sandbox import environment, git, gitconfig, toolchains
from tui.runtime.sandbox.guard import CONFIG_NAMES
from tui.runtime.sandbox.helper.wire import Kind, Layers, within
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.policy import Policy
from tui.runtime.sandbox.survey import Findings, Survey
from tui.runtime.sandbox.view import VISIBLE, View, trace

MOST_MASKS = 10_000
MOST_SEEDS = 2000
MOST_SEED_BYTES = 64 * 2**20
_CACHE = re.compile(r"cache|\.tsbuildinfo$|\.coverage$", re.IGNORECASE)
_NOT_FILES = ("/proc", "/sys", "/dev")


@dataclass
class Layout:
    cwd: str
    view: View = field(default_factory=View)
    env: dict[str, str] = field(default_factory=dict)
    read_only_env: dict[str, str] = field(default_factory=dict)
    tmp: tuple[str, Kind] | None = None
    seeds: list[str] = field(default_factory=list)
    scratch: list[str] = field(default_factory=list)
    surveyed: list[str] = field(default_factory=list)
    unmasked: set[str] = field(default_factory=set)
    stand_ins: dict[str, str] = field(default_factory=dict)
    # Writable, and not found by the name .git: git's own folders, and the files that it obeys.
    repositories: set[str] = field(default_factory=set)
    steering: set[str] = field(default_factory=set)

    def held(self, tier: Tier) -> set[str]:
        """The protected paths that the kernel keeps this launch from changing."""
        layers = self.view.layers
        targets = [os.path.realpath(f"{self.cwd}/{name}") for name in CONFIG_NAMES]
        if tier == Tier.LANDLOCK:  # where a writable folder is writable throughout
            writable = [folder for folder in layers if layers[folder] == "write"]
            return {path for path in targets if not any(within(path, top) for top in writable)}
        read_only = {path for path, kind in layers.items() if kind == "read"}
        return read_only | {path for path in targets if self.view.at(path) != "write"}


def own_folders() -> list[str]:
    return [os.path.realpath(folder) for folder in places.own_dirs()]


def new_scratch() -> Path:
    """Among koda's own folders, so that a grant of /tmp doesn't take it in."""
    try:
        shelf = places.private(places.private(places.cache_dir()) / "sandbox")
        return Path(tempfile.mkdtemp(prefix="", dir=shelf)).resolve()
    except OSError:  # a home that can't be written, as in some containers
        return Path(tempfile.mkdtemp(prefix="koda-")).resolve()


class Planner:
    def __init__(self, workspace: Path, scratch: Path) -> None:
        self._workspace = workspace
        self._root = str(workspace)
        self._scratch = scratch
        self._lock = threading.Lock()
        self._surveys: dict[str, Survey] = {}
        self._own = own_folders()
        self._home = os.path.realpath(Path.home())
        self._tools: tuple[object, View] | None = None
        self._settings = places.private(scratch / "settings")
        self._settings_env: dict[str, str] = {}
        self._git_configs = gitconfig.with_includes(gitconfig.user_files())
        for config in (*self._git_configs, *git.Repository(f"{workspace}/.git").configs):
            gitconfig.without_logins(toolchains.read_settings(config))  # before read_file gets one
        lasts = within(str(scratch), os.path.realpath(places.cache_dir()))
        self._cache = (scratch.parent if lasts else scratch) / places.folder_key(workspace)
        self.tmp = self.new_tmp()

    def new_tmp(self) -> str:
        self._tools = None
        self.tmp = tempfile.mkdtemp(prefix="t", dir=self._scratch)
        return self.tmp

    def close(self) -> None:
        for survey in self._surveys.values():
            survey.close()

    def survey(self, root: str, tier: Tier) -> Survey:
        with self._lock:
            if root not in self._surveys:
                owners = root == self._root and tier == Tier.NAMESPACES and os.geteuid() != 0
                skipped = (*self._own, str(self._scratch), *_NOT_FILES)
                self._surveys[root] = Survey(root, skipped, owners=owners)
            return self._surveys[root]

    def plan(self, launch: Launch, policy: Policy, tier: Tier) -> Layout:
        is_server = launch.workspace == "absent"
        layout = Layout(self._root, self._system() if is_server else self._toolchains())
        if is_server:
            self._furnish_server(layout, tier)
        else:
            self._furnish_command(layout, launch, tier)
        self._grant(layout, policy)
        for folder in (*self._own, str(self._scratch)):
            if layout.view.at(folder) == "write":
                places.private(Path(folder))  # or the command could make it, and fill it
            layout.view.hide(folder)
        layout.view.show(launch.program)
        covers = self._covers(layout, launch, tier)
        held = [path for path in covers if covers[path] == "read"]
        covers = self._git_covers(layout, launch, tier, held) | covers  # a mask stays a mask
        if launch.writes_git:
            layout.unmasked |= git.already_indexed(p for p in covers if covers[p] == "mask")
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
        if masks and tier == Tier.NAMESPACES and (policy.write_paths or not is_server):
            layout.view.show([self._settings])
            layout.env |= git.ignoring(masks, self._git_configs, self._settings)
        return layout

    def late_covers(self, layout: Layout, launch: Launch, tier: Tier) -> Layers:
        """For a running launch: all but the new files that it may have made itself."""
        return {
            path: kind
            for path, kind in self._covers(layout, launch, tier).items()
            if layout.view.at(path) != "write"
        }

    def _covers(self, layout: Layout, launch: Launch, tier: Tier) -> Layers:
        """The secret and protected files, as they are now."""
        view, covers = layout.view, Layers()
        for root in layout.surveyed:
            found = self.survey(root, tier).current()
            if len(found.secrets) > MOST_MASKS:
                raise KodaError(
                    f"{root} has over {MOST_MASKS:,} files named like keys or credentials, too "
                    "many to mask. Work in, or grant, a smaller folder."
                )
            for path in found.protected:
                covers |= self._protection(view, path, launch)
            for path in found.secrets:
                real = os.path.realpath(path)
                is_secret = os.path.isfile(real) or (real == path and os.path.isdir(real))
                is_shown = view.at(real) in ("read", "write", "overlay", "mask")
                if is_secret and is_shown and real not in layout.unmasked:
                    covers[real] = "mask"
            if view.layers.get(root) == "overlay" and not layout.seeds:
                self._seed(layout, found)
        return covers

    def _git_covers(self, layout: Layout, launch: Launch, tier: Tier, held: list[str]) -> Layers:
        """What a repository depends on beyond its `.git`, and its config without logins."""
        view, covers = layout.view, Layers()
        surveys = (self.survey(root, tier).current() for root in layout.surveyed)
        for dot_git in (path for found in surveys for path in found.repositories):
            repository = git.Repository(dot_git)
            folders = {str(repository.own), str(repository.shared)}
            files = {
                path
                for path in repository.steered_from(self._git_configs)
                if not any(within(path, folder) for folder in folders)
            }
            for path in (folders | files) - {dot_git}:
                is_held = any(within(path, top) for top in held)
                if view.at(path) == "write" and not (is_held or within(str(repository.top), path)):
                    (layout.steering if path in files else layout.repositories).add(path)
                    is_open = launch.writes_git or (
                        launch.workspace == "absent" and path in folders
                    )
                    if not is_open and os.path.exists(path):
                        covers[path] = "read"
            if launch.workspace != "absent" and tier == Tier.NAMESPACES:
                view.show(repository.other_worktrees())
            for path in map(os.path.realpath, repository.configs):
                text = toolchains.read_settings(Path(path)) if view.at(path) in VISIBLE else ""
                clean = gitconfig.without_logins(text)
                if clean != text and tier == Tier.NAMESPACES and not launch.writes_git:
                    layout.stand_ins[path] = str(gitconfig.stored(clean, self._scratch))
                    covers[path] = "read"
        return covers

    def _protection(self, view: View, path: str, launch: Launch) -> Layers:
        is_git = path.lower().endswith("/.git")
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
                self._git_configs = gitconfig.with_includes(gitconfig.user_files())
                for_git, git_env = gitconfig.for_commands(self._settings)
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
            layout.tmp = self.tmp, kind
            layout.env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # each layer is a mount
            layout.read_only_env = environment.caches_out_of_workspace("/tmp")
        else:
            view.layers[self.tmp] = kind
            layout.env["TMPDIR"] = self.tmp
            if not writes:
                own = layout.env["TMPDIR"] = self._private_folder(layout, self._scratch)
                layout.env |= environment.package_caches(Path(own))
                layout.env |= environment.caches_out_of_workspace(own)
                layout.env["GOPATH"] = f"{packages}/gopath"
        view.place(self._root, kind)
        layout.surveyed.append(self._root)
        if repository := git.outside_repository(self._workspace):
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
            places.private(packages)
            places.private(cargo)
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
                within(real, os.path.realpath(f)) for f in (places.config_dir(), places.state_dir())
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
            is_covered = any(within(real, root) for root in layout.surveyed)
            is_koda_made = any(within(real, folder) for folder in self._own)
            if path.is_dir() and not (is_covered or is_koda_made or within(real, "/dev")):
                layout.surveyed.append(real)

    def _seed(self, layout: Layout, found: Findings) -> None:
        """Caches first, since they are what a read command rewrites; then from the top down."""
        names = [path[len(self._root) + 1 :] for path in found.foreign]
        names.sort(key=lambda name: (not _CACHE.search(name), name.count("/")))
        room = MOST_SEED_BYTES
        for name in names[:MOST_SEEDS]:
            with suppress(OSError):
                size = (self._workspace / name).lstat().st_size
                if size <= room:
                    room -= size
                    layout.seeds.append(name)
        if len(layout.seeds) < len(names):
            layout.env |= layout.read_only_env
