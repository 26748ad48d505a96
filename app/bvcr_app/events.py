"""What the page's event handlers share."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import gradio as gr

from bvcr import BvcrError
from bvcr.markup import text

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def private() -> dict[str, Any]:
    return {"api_visibility": "private"}


def explained(handler: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Show a failure as a message, and let the page go on."""

    @functools.wraps(handler)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return handler(*arguments, **keywords)
        except (BvcrError, OSError) as error:
            raise gr.Error(text(error), print_exception=False) from error  # Gradio shows it as HTML.

    return wrapped
