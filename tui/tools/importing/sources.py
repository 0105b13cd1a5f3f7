"""The files that an import reads. Every start looks for them, so this imports little."""

import os
from pathlib import Path

from tui.runtime.config.foreign import settings
from tui.runtime.config.foreign.settings import SettingsFile
from tui.runtime.config.store import ConfigStore
from tui.runtime.util import dirs


def source_files(store: ConfigStore) -> list[SettingsFile]:
    """Those that exist, the user's first."""
    home, codex, in_use = Path.home(), settings.codex_home(), store.options.project_config
    files = [
        SettingsFile(Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json", "claude"),
        *(SettingsFile(codex / name, "codex") for name in ("config.toml", "hooks.json")),
        *(SettingsFile(home / ".cursor" / name, "cursor") for name in ("mcp.json", "hooks.json")),
        *settings.permission_files(store.workspace, project=in_use),
    ]
    for base in settings.project_folders(store.workspace) if in_use else ():
        files += [
            SettingsFile(base / ".mcp.json", "claude", base),
            SettingsFile(base / ".codex/config.toml", "codex", base),
            SettingsFile(base / ".codex/hooks.json", "codex", base),
            SettingsFile(base / ".cursor/mcp.json", "cursor", base),
            SettingsFile(base / ".cursor/hooks.json", "cursor", base),
            SettingsFile(base / ".vscode/mcp.json", "cursor", base),
            SettingsFile(base / ".cursorignore", "cursor", base),
            SettingsFile(base / ".geminiignore", "gemini", base),
        ]
    return sorted((f for f in files if os.path.lexists(f.path)), key=lambda f: bool(f.project))


def offer_record(store: ConfigStore, file: SettingsFile) -> Path:
    """Exists once the user has answered for this file: once in all, or once for the project."""
    path, workspace = file.path, store.workspace
    if file.project:
        path = workspace.project / path.relative_to(workspace.top)
    return dirs.state_dir() / "import-offered" / dirs.folder_key(path)


def unoffered_files(store: ConfigStore) -> list[SettingsFile]:
    """For the offer at the start. A headless run looks only at the project's, to mention them."""
    if store.workspace.original or not store.options.needs_model:
        return []
    is_wanted = {True: not store.awaits_trust, False: store.options.attended}
    files = (file for file in source_files(store) if is_wanted[bool(file.project)])
    return [file for file in files if not offer_record(store, file).exists()]
