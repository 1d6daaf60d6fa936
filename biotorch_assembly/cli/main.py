"""The entry point of `run.py` and `biotorch-assembly`."""

import argparse
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module

from biotorch_assembly import __version__
from biotorch_assembly.cli.terminal import print_error
from biotorch_assembly.compute.allocator import keep_freed_memory
from biotorch_assembly.errors import AssemblyError, is_out_of_memory, suggest

VERBS = ("plan", "list", "schema")
# These have arguments of their own: `main(arguments)` in cli/commands/NAME.py gives the exit code.
COMMANDS = ("inspect", "convert", "featurize", "replay", "diff", "report", "check")
HELP = """\
examples:
  %(prog)s op=template_pair_attention mode=mean
  %(prog)s op=NAME inputs=x.safetensors weights=w.safetensors out=runs/a
  %(prog)s pipeline=template_to_trunk steps.trunk.repeat=4
  %(prog)s config=model.json dtype=float64
  %(prog)s -m op=template_pair_attention inputs=random weights=random heads=2,4,8
  %(prog)s experiment=template_ablation out=runs/ablation

commands (those with arguments of their own also take --help):
  plan key=value ...          check a run and show it, without reading a tensor
  list                        ops, pipelines, experiments and mask sources
  schema                      the JSON Schema of configs, for editors
  inspect FILE                what a tensor file or a checkpoint holds
  convert ... out=FILE        save a checkpoint's parameters under our names
  featurize ...               make inputs from structures and sequences
  replay DIR                  repeat a run, and check that the outputs are identical
  diff A B                    compare two runs or tensor files
  report DIR                  write report.html for a run or a sweep
  check OP FILE.py:FUNCTION   test your own implementation of an op

keys of every run, beside an op's own sizes and options:
  inputs, weights   a file, [a,b] to merge several, or random;
                    a folder or a glob of inputs runs a job per file
  prefix            where in a checkpoint a step's parameters are
  outputs           the tensors to keep, such as [pair,templates.weights]
  out               the run folder; by default a new one in runs/
  bundle=true       store what the run read in its folder, to replay it elsewhere
  masks.NAME        a tensor's name, all, or a source such as {source:first,count:2}
  steps.NAME.KEY    any key of a step; ~steps.NAME removes the step
  seed, dtype (float32, float64), device (cpu, cuda), threads

keys of a sweep, which resumes when it is run again into the same out:
  reference         a tensor file or a run from which to measure distances
  hydra/launcher    joblib for this machine's cores, submitit_slurm for a cluster
"""


def main(argv: Sequence[str] | None = None) -> int:
    command = list(sys.argv[1:] if argv is None else argv)
    try:
        code = _run(command)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would flush into the pipe at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (AssemblyError, OSError) as error:
        print_error(error)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print_error(AssemblyError("Out of memory. Use smaller sizes or fewer outputs; see `plan`."))
        return 1
    except KeyboardInterrupt:
        return 130


def _run(command: list[str]) -> int:
    keep_freed_memory()
    if command and command[0] in COMMANDS:
        with _loading_libraries():
            module = import_module(f"{__package__}.commands.{command[0]}")
        return module.main(command[1:])
    parser = _parser()
    options = parser.parse_intermixed_args(command)
    if not options.words:
        parser.print_help()
        return 2
    _dispatch(options, command)
    return 0


@contextmanager
def _loading_libraries() -> Iterator[None]:
    """Torch's objects last until exit. Searching them for garbage would cost half a second."""
    is_first = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [COMMAND] [-m] key=value ...",
        description="Run, recombine and ablate the blocks of AlphaFold-family models.",
        epilog=HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep: run every combination of key=a,b"
    )
    parser.add_argument(
        "-c", "--cfg", choices=["job"], help="print the resolved config instead of running it"
    )
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def _dispatch(options: argparse.Namespace, command: list[str]) -> None:
    # These load torch and Hydra, which --help has no need of.
    with _loading_libraries():
        from biotorch_assembly.cli import jobs, plan, verbs

    first, *rest = options.words
    verb = first if "=" not in first and not first.startswith("~") else None
    if verb in COMMANDS:
        raise AssemblyError(f"Write {verb} first, and its options after it.")
    if verb and verb not in VERBS:
        raise AssemblyError(
            f"{verb} is no command. {suggest(verb, VERBS + COMMANDS)} To run, write op=NAME, "
            "pipeline=NAME or config=FILE."
        )
    if verb in ("list", "schema"):
        if rest:
            raise AssemblyError(f"{verb} takes no arguments.")
        (verbs.show_list if verb == "list" else verbs.show_schema)()
        return
    request = jobs.read_request(rest if verb else options.words, sweep=options.multirun)
    if options.cfg or verb:
        jobs.apply(verbs.show_config if options.cfg else plan.show_plan, request)
    elif request.is_sweep:
        from biotorch_assembly.cli.sweeps import run_sweep

        run_sweep(request, command)
    else:
        jobs.apply(partial(verbs.run_job, command), request)
