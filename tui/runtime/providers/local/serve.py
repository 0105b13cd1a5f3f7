"""A script that serves one GGUF file on loopback, with llama.cpp's own server.

It reads its settings as a line of JSON, which keeps the key out of the process list, and prints
its address when the model is loaded. It ends when its input closes, as that does however koda ends.
"""

import json
import os
import signal
import sys


def end_with_input() -> None:
    """The watcher is a process, since no thread runs while the library loads a model."""
    server = os.getpid()
    if os.fork() == 0:
        os.close(1)
        sys.stdin.read()
        if os.getppid() == server:
            os.kill(server, signal.SIGKILL)
        os._exit(0)


def main() -> None:
    os.setpgrp()  # Ctrl+C is for koda. A session of its own would also escape koda's `nice`.
    settings = json.loads(sys.stdin.readline())
    end_with_input()
    announce = os.dup(1)
    os.dup2(2, 1)  # whatever the library prints belongs in the log

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.n_ctx = settings["context"]
    params.n_parallel = 1
    params.cache_ram_mib = settings["cache_mib"]
    params.chat_template = settings["template"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"] or -1
    # Progress is reported, and an interrupt noticed, only between batches.
    on_cpu = all(device["name"] in ("CPU", "BLAS") for device in xllamacpp.get_device_info())
    params.n_batch = 64 if on_cpu else 512
    # Rewritten code is mostly a copy of the prompt, so its next tokens can be guessed from there.
    params.speculative.types = [
        xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
    ]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 3, 15
    server = xllamacpp.Server(params)
    os.write(announce, f"{server.listening_address}\n".encode())
    while True:
        signal.pause()


if __name__ == "__main__":
    main()
