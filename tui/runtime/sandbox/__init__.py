"""The kernel-enforced side of a grant. `sandbox.py` is the entry.

These terms are used throughout this folder:

- A *launch* is one sandboxed command, hook or server. `launch.py` describes it.
- A *tier* is the mechanism in use: Linux namespaces, Landlock, macOS Seatbelt, or none.
- A *read call* is a command with `access = "read"`. A *write call* may change the workspace.
- A *view* is the files that a launch sees, as *layers*: paths to read, to write or to hide.
- A *mask* is the layer that hides one secret file. A *cover* is any layer over a single file.
- A *monitor* is the parent process of one launch. It builds the sandbox, and cleans up after it.
- The *supervisor* is the monitor's thread that answers the system calls which seccomp holds back.
"""
