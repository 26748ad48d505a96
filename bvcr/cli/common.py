"""What all commands share: options, and failures without a traceback."""

import importlib.util
from pathlib import Path
from typing import Any

import click

from bvcr.errors import BvcrError, UsageError

_EXTRAS = {
    "train": ("torch", "timm", "onnx", "onnxscript", "pydantic", "platformdirs", "pooch"),
    "app": ("gradio",),
}

device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "cpu"]),
    default="auto",
    help="Default: CUDA where it works, else the CPU.",
)
config_option = click.option("--config", metavar="FILE.toml", help="Any training setting. Flags win over it.")
recipe_option = click.option("--recipe", type=click.Choice(["fast", "tune", "paper"]), help="Default: fast.")
weights_option = click.option(
    "--weights", metavar="FILE", help="The backbone's weights, instead of a download."
)
model_option = click.option(
    "--model",
    type=click.Path(path_type=Path),
    default="model.onnx",
    show_default=True,
    help="A file from bvcr-export.",
)


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["help_option_names"] = ["-h", "--help"]
        click.version_option(package_name="bvcr")(self)

    def invoke(self, ctx: click.Context) -> Any:
        from bvcr.console import printable

        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(printable(str(error)), ctx) from error
        except BrokenPipeError:
            raise  # Click ends quietly on this one.
        except (BvcrError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory.") from error


def require_extra(extra: str) -> None:
    missing = [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise BvcrError(
            f"This command needs the '{extra}' extra ({missing[0]} is missing). "
            f"In the bvcr checkout, run: pip install '.[{extra}]'"
        )
