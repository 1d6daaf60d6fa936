"""The command line in a process of its own, where something goes wrong."""

import os
import resource
import signal as signals
import sys
from itertools import count
from pathlib import Path

import biotorch_assembly.cli.sweeps  # noqa: F401
from biotorch_assembly.assembly.plan import plan_run
from biotorch_assembly.cli.jobs import read_request
from biotorch_assembly.cli.main import main

# What is built on first use is built here once, and not in each child.
plan_run(read_request(["op=template_pair_attention"], sweep=False).jobs[0].config)

CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"}


def start(processes, arguments, prepare=None, *parameters):
    process = processes.Process(target=_child, args=(Path.cwd(), arguments, prepare, parameters))
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def signal_at_change(number, signal):
    """Send the signal just before the process's `number`-th change to its folder."""
    changes = count()

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        ours = (event in CHANGES or writes) and "__pycache__" not in str(details[0])
        if ours and next(changes) == number:
            os.kill(os.getpid(), signal)

    sys.addaudithook(watch)


def signal_on_opening(ending, signal):
    sent = []

    def watch(event, details):
        if event == "open" and str(details[0]).endswith(ending) and not sent:
            sent.append(True)
            os.kill(os.getpid(), signal)

    sys.addaudithook(watch)


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_for(barrier):
    barrier.wait()


def _child(folder, arguments, prepare, parameters):
    os.chdir(folder)
    # A suite that a shell started with & inherits an ignored Ctrl-C.
    signals.signal(signals.SIGINT, signals.default_int_handler)
    if prepare:
        prepare(*parameters)
    sys.exit(main(arguments))
