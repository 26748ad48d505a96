"""What all commands share: options, and failures without a traceback."""

import gc
import importlib.util
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from bvcr.errors import BvcrError, UsageError
from bvcr.shell import command_line

_EXTRAS = {
    "train": ("torch", "timm", "onnx", "onnxscript", "pydantic", "platformdirs", "pooch"),
    "serve": ("fastapi", "uvicorn", "python_multipart", "prometheus_client"),
    "app": ("gradio", "prometheus_client"),
}


def once(_context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """For a `multiple` option that takes one value. Click alone would keep the last, in silence."""
    if len(set(values)) > 1:
        raise click.UsageError(f"{option.opts[0]} can be given only once.")
    return values[0] if values else None


device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "cpu"]),
    default="auto",
    help="Default: CUDA where it works, else the CPU.",
)
config_option = click.option(
    "--config",
    metavar="FILE.toml",
    multiple=True,
    callback=once,
    help="Any training setting. Flags win over it.",
)
new_class_option = click.option(
    "--new-class",
    "new_classes",
    metavar="NAME",
    multiple=True,
    callback=lambda _context, _option, names: names or None,
    help="Take NAME as a class, though it looks like a mistake. Repeatable.",
)
from_option = click.option(
    "--from",
    "from_run",
    metavar="RUN",
    multiple=True,
    callback=once,
    help="Go on from a finished run, whose source is then not needed.",
)
classes_option = click.option(
    "--classes",
    metavar="A,B,C|FILE.txt",
    multiple=True,
    callback=once,
    help="With no source: the names of the classes, which the teacher reads.",
)
recipe_option = click.option(
    "--recipe",
    type=click.Choice(["tune", "fast", "paper"]),
    help="Default: tune. fast trains no backbone, and is the quick way.",
)
model_size_option = click.option(
    "--model-size",
    type=click.Choice(["small", "medium", "large"]),
    help="small is for phones, and large is the most accurate. Default: medium, or large with --recipe fast.",
)
weights_option = click.option(
    "--weights", metavar="FILE", help="The backbone's weights, instead of a download."
)
teacher_option = click.option(
    "--teacher",
    metavar="NAME|self",
    help="The backbone that labels the pool. Default: siglip2-b, or self with --weights.",
)
teacher_weights_option = click.option(
    "--teacher-weights", metavar="FILE", help="The teacher's weights, instead of a download."
)
host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="Beyond loopback, set BVCR_PASSWORD."
)
model_option = click.option(
    "--model",
    type=click.Path(path_type=Path),
    default="model.onnx",
    show_default=True,
    help="A file from bvcr-export.",
)


class _Stopped(KeyboardInterrupt):
    """Holds the signal's number. It unwinds as Ctrl-C does, which removes drafts and says how to resume."""


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup, for one, has chosen otherwise.
                    undo.callback(signal.signal, number, signal.signal(number, stop))
        yield


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["help_option_names"] = ["-h", "--help"]
        click.version_option(package_name="bvcr")(self)

    def invoke(self, ctx: click.Context) -> Any:
        from bvcr.console import printable

        try:
            with _stopping_cleanly(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="PIL")  # Of broken metadata, which does no harm.
                return super().invoke(ctx)
        except _Stopped as stop:
            ctx.exit(128 + stop.args[0])
        except UsageError as error:
            raise click.UsageError(printable(str(error)), ctx) from error
        except BrokenPipeError:
            raise  # Click ends quietly on this one.
        except (BvcrError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory.") from error


@contextmanager
def importing(*extras: str) -> Iterator[None]:
    """For the imports that need these extras. What they make lasts, so the collector need never search it."""
    for extra in extras:
        _require(extra)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _require(extra: str) -> None:
    missing = [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise BvcrError(
            f"This command needs the '{extra}' extra ({missing[0]} is missing). "
            f"In the bvcr checkout, run: pip install {command_line(f'.[{extra}]')}"
        )
