"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from tfrebuild.cli import asking, checking, inspecting, rebuilding
from tfrebuild.core import VERSION
from tfrebuild.core.errors import RebuildError, from_system

_INTERRUPTED = 130


@click.group(
    commands=[*inspecting.COMMANDS, *checking.COMMANDS, *rebuilding.COMMANDS, *asking.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="tfrebuild")
def tfrebuild() -> None:
    """Make a training set from TFRecords, tables, annotated images, chats or text.

    Begin with `inspect` to see what is there, then `init` for a config, and `run` it.

    INPUT is a file, a folder, a zip, a glob or name@N: local, gs:// or s3://.
    """


def _fail(error: RebuildError) -> NoReturn:
    lines = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in str(error).split("\n"))
    print("error:", "\n".join(lines), file=sys.stderr)
    sys.exit(error.exit_status)


def main() -> None:
    # NumPy's thread pool is never used here, and starting it takes time and address space.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(tfrebuild.main(prog_name="tfrebuild", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(_INTERRUPTED)  # a user's function may still be running on a thread
    except RebuildError as error:
        _fail(error)
    except (OSError, MemoryError) as error:
        _fail(from_system(error))
    finally:
        gc.freeze()  # collecting Beam's modules on the way out takes a quarter of a second
