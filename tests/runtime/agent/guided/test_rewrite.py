from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.agent.guided.rewrite import Unusable, edits_between, parse, rewritten
from tui.runtime.agent.guided.sections import MAX_SECTION_CHARS, Section, split
from tui.tools.files import edits

MODULE = '''\
import os

LIMIT = 1
DEPTH = 2


class Box:
    """Holds things."""

    def __init__(self):
        self.items = []

    def put(self, item):
        # The newest comes last.
        self.items.append(item)


def home():
    return os.environ["HOME"]
'''
SETTINGS = "web:\n  host: a\n  timeout: 30\ndatabase:\n  host: b\n  timeout: 5\nlevel: info\n"
SCRIPT = '#!/bin/sh\nTARGET="$1"\necho "To $TARGET"\n'


def after(before, code, request="Change it.", path="a.py"):
    (section,) = split(path, before)
    return rewritten(before, section, code, request)


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        (MODULE.replace("= 1", "= 3"), "= 1", "= 3"),
        ("DEPTH = 7", "= 2", "= 7"),
        ("DEPTH = 7  # changed from 2", "= 2", "= 7"),
        ("def home():\n    return '/'", 'os.environ["HOME"]', "'/'"),
        ("import os\n\nLIMIT = 3\nDEPTH = 2\n# ... rest of the file", "= 1", "= 3"),
        (
            "def put(self, item, n=1):\n    # The newest comes last.\n    self.items += [item] * n",
            "item):\n        # The newest comes last.\n        self.items.append(item)",
            "item, n=1):\n        # The newest comes last.\n        self.items += [item] * n",
        ),
        ("self.items.append(str(item))", "append(item)", "append(str(item))"),
        ("def away():\n    return 0", '"]\n', '"]\n\ndef away():\n    return 0\n'),
        (
            MODULE.replace("= 1", "= 3").replace("        # The newest comes last.\n", ""),
            "= 1",
            "= 3",
        ),
        (MODULE.replace("= 1", "= 3").partition("\n\ndef home")[0], "= 1", "= 3"),
        (
            MODULE.replace("= 1", "= math.pi"),
            "import os\n\nLIMIT = 1",
            "import math\nimport os\n\nLIMIT = math.pi",
        ),
    ],
)
def test_only_the_change_is_taken_from_whatever_part_the_model_writes(code, old, new):
    assert after(MODULE, code) == MODULE.replace(old, new)


def test_a_definition_goes_only_if_the_request_says_so():
    without = MODULE.partition("\n\ndef home")[0]
    assert after(MODULE, without, "Delete home") == without
    with pytest.raises(Unusable, match="same as before"):
        after(MODULE, without, "Delete what is slow")


def test_a_variable_that_is_still_used_keeps_its_line():
    code = '#!/bin/sh\n[ "$TARGET" ] || exit 2\necho "To $TARGET"\n'
    assert after(SCRIPT, code, path="a.sh") == SCRIPT.replace(
        "echo", '[ "$TARGET" ] || exit 2\necho'
    )


@pytest.mark.parametrize(
    "code", [SETTINGS.replace("30", "9").replace("5", "9"), "database:\n  timeout: 9"]
)
def test_a_key_changes_only_under_the_heading_that_the_request_names(code):
    assert after(SETTINGS, code, "The database may take 9 s.", "a.yaml") == SETTINGS.replace(
        "5", "9"
    )


SAVE = "def save(row):\n    check(row)\n    store(row)\n    log(row)\n"
TWO = "def helper():\n    return 1\n\n\ndef b():\n    helper()\n    return 2\n"
C = "int add(int a, int b) {\n  return a + b;\n}\n"
CSS = "h1 {\n  color: red;\n}\n\nh2 {\n  color: blue;\n}\n"
PROPERTY = "@property\ndef x(self):\n    return 1\n\n@x.setter\ndef x(self, value):\n    pass\n"


@pytest.mark.parametrize(
    ("path", "before", "request_", "code", "old", "new"),
    [
        (
            "a.py",
            SAVE,
            "",
            "def save(row):\n    check(row, 1)\n    # ... existing code ...",
            "k(row)",
            "k(row, 1)",
        ),
        (
            "a.py",
            TWO,
            "Remove the call to helper from b",
            "def b():\n    return 2",
            "    helper()\n",
            "",
        ),
        ("a.c", C, "", "int one() {\n  return 1;\n}", "}\n", "}\n\nint one() {\n  return 1;\n}\n"),
        ("a.css", CSS, "", "h2 {\n  color: green;\n}", "blue", "green"),
        ("a.toml", "[dev]\nport = 1\n[prod]\nport = 2\n", "prod is on 9", "port = 9", "2", "9"),
        ("a.py", PROPERTY, "", "@property\ndef x(self):\n    return 2", "1", "2"),
        ("requirements.txt", "a\npytest-cov\n", "", "pytest-mock", "cov\n", "cov\npytest-mock\n"),
        ("a.sh", "#!/bin/sh\n# Ours.\nPORT=1\n", "", "PORT=5", "=1", "=5"),
        ("Makefile", "all:\n\tcc a.c\n", "", "all:\n    cc -O2 a.c", "cc", "cc -O2"),
        (
            "a.py",
            "for a in 'b':\n    id(a)\n    print()\n",
            "",
            "for a in 'b':\n    id(a)\nprint()",
            "    p",
            "p",
        ),
        ("a.md", "# A\n", "", "# A\n# Unchanged files", "A\n", "A\n# Unchanged files\n"),
        ("a.go", "var a string\n", "", "//go:embed a\nvar a string", "var", "//go:embed a\nvar"),
    ],
)
def test_nothing_else_is_lost_in_any_language(path, before, request_, code, old, new):
    assert after(before, code, request_, path) == before.replace(old, new)


def test_a_comment_that_was_asked_for_is_kept():
    code = MODULE.replace("LIMIT", "# Why.\nLIMIT")
    assert after(MODULE, code, "Comment on LIMIT") == code


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        (MODULE, "same as before"),
        (MODULE.replace("= 1", "= (1"), "syntax error"),
        (MODULE.replace("= 1", "= made_up"), "uses made_up without"),
    ],
)
def test_useless_code_is_refused_with_the_reason(code, fault):
    with pytest.raises(Unusable, match=fault):
        after(MODULE, code)


def test_a_method_may_come_back_in_its_class_but_not_with_a_second_constructor():
    put = Section("a.py", 12, tuple(MODULE.split("\n")[12:15]), False, "class Box:")
    code = "class Box:\n    def put(self, item):\n        # The newest comes last.\n        pass\n"
    assert rewritten(MODULE, put, code, "") == MODULE.replace("self.items.append(item)", "pass")
    with pytest.raises(Unusable, match="defines __init__"):
        rewritten(MODULE, put, f"{code}\n    def __init__(self):\n        pass", "")


def test_a_new_file_holds_the_function_that_was_asked_for():
    with pytest.raises(Unusable, match="lacks clock"):
        after("", "def timer(s):\n    pass", "Write clock(n) for some file(s).")


def test_a_reply_gives_a_block_or_one_line():
    (section,) = split("a.sh", SCRIPT)
    assert parse("So.\n\n````sh\n```\nx\n````\nDone.", section) == ("So.", "```\nx\n")
    said, code = parse('A typo.\n\nWrong line: `TARGET="$1"`\nCorrected line: `TARGET=$2`', section)
    assert (said, code) == ("A typo.", SCRIPT.replace('"$1"', "$2").rstrip())
    with pytest.raises(Unusable, match="no complete code block"):
        parse("Cut off.\n```sh\nx", section)


LINES = st.lists(st.sampled_from(["", "a", "a = 1", "  b", "def f():", "}", "# c", "x" * 500]))


@given(LINES, LINES)
def test_the_edits_lead_from_one_text_to_the_other(old, new):
    before, wanted = "\n".join([*old, "end"]), "\n".join(new)
    steps = edits_between(before, wanted)
    assert reduce(lambda t, e: edits.replace(t, e["old"], e["new"], False), steps, before) == wanted


@given(LINES)
def test_sections_hold_each_line_once_and_are_small(lines):
    sections = split("a.py", "\n".join(lines))
    held = [(one.start + at, line) for one in sections for at, line in enumerate(one.lines) if line]
    assert held == [(at, line) for at, line in enumerate(lines) if line]
    assert all(len(one.text) <= MAX_SECTION_CHARS for one in sections)


@given(LINES, LINES)
def test_no_code_breaks_the_merge_or_drops_a_function(old, new):
    before = "\n".join(["def kept():", "    pass", *(line[:9] for line in old)])
    try:
        assert "def kept():" in after(before, "\n".join(new), path="a.txt")
    except Unusable:
        return


MAIN = "\nint main(void) {\n    return SIZE;\n}\n"
SUM = "\nexport function sum() {\n  return load(1);\n}\n"


@pytest.mark.parametrize(
    ("path", "body", "old", "written", "request_", "new"),
    [
        (
            "a.c",
            MAIN,
            '#include "a.h"',
            "#include <math.h>",
            "",
            '#include "a.h"\n#include <math.h>',
        ),
        ("a.c", MAIN, '#include "a.h"', "#define SIZE 2", "", '#include "a.h"\n#define SIZE 2'),
        ("a.c", MAIN, '#include "a.h"', '#include "b.h"', "Use b.h, not a.h", '#include "b.h"'),
        (
            "a.js",
            SUM,
            'import { get as load } from "./a.js";',
            'import fs from "fs";',
            "",
            'import { get as load } from "./a.js";\nimport fs from "fs";',
        ),
        ("a.js", SUM, 'import load from "./a.js";', 'import load from "./b.js";', "", None),
        ("a.js", SUM, 'import save from "./a.js";', 'import load from "./b.js";', "", None),
    ],
)
def test_an_import_stays_while_the_code_needs_it(path, body, old, written, request_, new):
    result = after(f"{old}\n{body}", f"{written}\n{body}", request_, path)
    assert result.replace("\n\n", "\n") == f"{new or written}{body}"


def test_taking_the_output_is_not_taking_something_out():
    without = MODULE.partition("\n\ndef home")[0]
    assert after(MODULE, without, "Take home out") == without
    with pytest.raises(Unusable, match="same as before"):
        after(MODULE, without, "Take the output of home")
