# NOT RUN: this workflow has never been run, and neither has koda's sandbox on a Mac.
# It starts only on request until it has passed once.
name: macOS sandbox (not yet run)

on: workflow_dispatch

permissions:
  contents: read

jobs:
  sandbox:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install without a Rust compiler
        run: |
          python -m venv .venv
          .venv/bin/pip install --only-binary cryptography --editable '.[dev]'
      - name: Test the sandbox
        run: .venv/bin/pytest -q tests/runtime/sandbox/test_seatbelt.py tests/runtime/sandbox/test_on_a_mac.py
