"""Which changes to a repository's config can't make git run a program, and so need no approval.

It is a list of what is known to be harmless. Any other setting has to stay exactly as it was.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from tui.runtime.sandbox.git.settings import Setting, parse
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.host_files import trace

# A star stands for any subsection.
_WITH_ANY_VALUE = re.compile(
    r"""core\.(repositoryformatversion|filemode|logallrefupdates|symlinks|ignorecase|autocrlf|eol
      |safecrlf|precomposeunicode|quotepath|sparsecheckout(cone)?|abbrev|longpaths|commentchar)
    |extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)
    |(user|author|committer)\.(name|email)|index\.sparse|init\.defaultbranch|color\..*
    |advice\..*|lfs\.repositoryformatversion|worktree\.(userelativepaths|guessremote)
    |pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.prune
    |merge\.(ff|conflictstyle)|rebase\.(autostash|autosquash|updaterefs)|rerere\.enabled
    |diff\.(algorithm|renames)|gc\.auto|(commit|tag)\.gpgsign|branch\.autosetup(merge|rebase)
    |branch\.\*\.(merge|rebase|description|vscode-merge-base|gh-merge-base)
    |remote\.\*\.(tagopt|prune|promisor|partialclonefilter|gh-resolved)
    |submodule\.(\*\.)?active|submodule\.\*\.(branch|shallow)""",
    re.VERBOSE,
)
_WITH_THESE_VALUES = {
    "core.bare": "true|false",
    "submodule.*.update": "checkout|rebase|merge|none",  # "!command" runs the command
    # Any other destination would let the user's next fetch overwrite their own branches.
    "remote.*.fetch": r"\+?refs/[^:]+:refs/remotes/[^:]+",
}
_NAMES_A_REMOTE = ("branch.*.remote", "branch.*.pushremote", "remote.pushdefault")
_URLS = ("remote.*.url", "remote.*.pushurl", "submodule.*.url")
# Any other scheme, and the form "helper::address", starts a program of that name.
_NETWORK_URL = re.compile(
    r"(https?|ssh|git)://\w[\w.:@%~+=/-]*|(\w[\w.-]*@)?\w[\w.-]*:(?!//)[\w~/][\w.~+/-]*", re.ASCII
)


def is_harmless(old: bytes, new: bytes, folder: Path, writable: Collection[str]) -> bool:
    """`folder` holds the config file. `writable` lists the folders that commands can change."""
    try:
        before, after = (parse(os.fsdecode(text)) for text in (old, new))
    except ValueError:
        return False
    remotes = {".", "origin", *(each.subsection for each in after if _key(each) == "remote.*.url")}
    kept = set(before)

    def matters(setting: Setting) -> bool:
        key, value = _key(setting), setting.value or ""
        if key in _NAMES_A_REMOTE:  # git takes a name that is no remote's for a path.
            return setting not in kept and value not in remotes
        if key in _URLS:
            return setting not in kept and not _is_plain_url(value, writable)
        if key == "core.worktree":
            return not _is_a_submodules_tree(folder, value, writable)
        if key in _WITH_THESE_VALUES:
            return not re.fullmatch(_WITH_THESE_VALUES[key], value)
        return not _WITH_ANY_VALUE.fullmatch(key)

    return list(filter(matters, before)) == list(filter(matters, after))


def _key(setting: Setting) -> str:
    return f"{setting.section}.{'' if setting.subsection is None else '*.'}{setting.name}"


def _is_plain_url(url: str, writable: Collection[str]) -> bool:
    """A push to a folder runs that repository's hooks, so no command may be able to write it."""
    if _NETWORK_URL.fullmatch(url):
        return True
    path = url.removeprefix("file://")
    if not path.startswith("/") or re.search(r"[%\\]|/\.\.(/|$)", path):
        return False
    traced = (trace(path + suffix) for suffix in ("", ".git"))  # git tries both
    places = [place for real, links in traced for place in (real, *links)]
    return not any(within(place, top) for place in places for top in (*writable, "/proc", "/dev"))


def _is_a_submodules_tree(folder: Path, value: str, writable: Collection[str]) -> bool:
    """A checkout writes wherever this leads, so it must be a plain folder that commands can too."""
    real, links = trace(os.path.join(folder, value))
    is_plain = not links and ".git" not in real.lower().split("/")
    return "modules" in folder.parts and is_plain and any(within(real, top) for top in writable)
