"""The entry point of the `crossface` command: dispatch and exit statuses."""

import errno
import os
import signal
import sys
from pkgutil import resolve_name

from crossface.cli.console import log_to_console
from crossface.cli.messages import replace_config_keys
from crossface.cli.parser import parse_arguments
from crossface.errors import CrossfaceError
from crossface.plugins import import_plugins
from crossface.runtime.gc import reduce_gc_frequency


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, which default to `sys.argv[1:]`.

    Raises:
        SystemExit: With a message (status 1) on a `CrossfaceError` or `OSError`, 2 on invalid arguments, 130 on SIGINT.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parse_arguments(arguments)
    reduce_gc_frequency()
    try:
        with log_to_console():
            # Handlers are imported on demand, because most import torch, which takes seconds.
            if options.handler is None:
                resolve_name("crossface.cli.launch:launch")(options.command, arguments[1:])
            else:
                import_plugins(getattr(options, "plugin", []))
                resolve_name(f"crossface.cli.{options.handler}")(options)
    except BrokenPipeError:  # the reader, such as `head`, closed stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (CrossfaceError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            sys.exit(f"error: {error}. Earlier files are intact. Make room on the disk, and repeat or resume= the run.")
        reads_config = options.handler in (None, "report:run_report")
        sys.exit(f"error: {error if reads_config else replace_config_keys(str(error))}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
