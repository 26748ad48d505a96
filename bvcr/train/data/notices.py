"""What the user is told about the images, once they are read."""

from collections.abc import Mapping, Sequence

_SHOWN = 10


def in_two_classes(pictures: Sequence[Mapping[str, str]]) -> str:
    lines = [
        "  " + " and ".join(f"{path} ({name})" for name, path in paths.items()) for paths in pictures[:_SHOWN]
    ]
    return "\n".join(
        [f"{len(pictures)} picture(s) are in two classes, so one of the labels is wrong:", *lines]
    )


def skipped(failures: Mapping[str, str]) -> str:
    lines = [f"  {path}: {reason}" for path, reason in list(failures.items())[:_SHOWN]]
    return "\n".join(
        [f"Skipping {len(failures)} unreadable file(s), which a run lists in its skipped.csv:", *lines]
    )
