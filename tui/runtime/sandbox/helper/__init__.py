"""The code that runs outside koda's process, between koda and a command.

It runs under `python -I -S` and is forked for every launch, so it imports little and only from
the standard library, not even pathlib. `server` forks a `monitor` for each launch, and the monitor
starts the command.
"""
