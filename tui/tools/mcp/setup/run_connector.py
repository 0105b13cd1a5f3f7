"""Starts one of koda's own servers in the sandbox: `python -I run_connector.py NAME PATH...`.

It loads `tui` by its location, since the sandbox may not let it list the folder above.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("tui", Path(__file__).parents[3] / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules["tui"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["tui"])
    runpy.run_module(f"tui.tools.connectors.{sys.argv.pop(1)}", run_name="__main__")
