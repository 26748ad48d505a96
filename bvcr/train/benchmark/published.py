"""The accuracies that the two papers report for methods that bvcr has."""

from collections.abc import Sequence
from typing import NamedTuple

from bvcr.train.data.public import DATA_SETS
from bvcr.train.models.backbones import canonical_name


class Figure(NamedTuple):
    accuracy: float
    backbone: str
    origin: str


_EVERY = ""
_TABLE_5 = "RP PA AC CR"
_ABLATED = "AC RP"
# (data set, table of the BVCR paper, backbone, shots, tasks): each method's figures, in the tasks' order.
_BVCR = {
    ("domainnet", 9, "resnet34", 3, _EVERY): {
        "st": "60.0 62.2 59.4 55.0 59.5 50.1 73.9",
        "ent": "71.0 69.2 71.1 60.0 62.1 61.1 78.6",
        "mme": "72.2 69.7 71.7 61.8 66.8 61.9 78.5",
        "bvcr": "76.4 73.9 71.3 69.2 71.2 69.4 79.0",
    },
    ("domainnet", 1, "alexnet", 1, _EVERY): {
        "st": "43.3 42.4 40.1 33.6 35.7 29.1 55.8",
        "ent": "37.0 35.6 26.8 18.9 15.1 18.0 52.2",
        "mme": "48.9 48.0 46.7 36.3 39.4 33.3 56.8",
        "bvcr": "61.6 56.7 54.8 47.5 46.8 51.5 61.4",
    },
    ("domainnet", 1, "alexnet", 3, _EVERY): {
        "st": "47.1 45.0 44.9 36.4 38.4 33.3 58.7",
        "ent": "45.5 42.6 40.4 31.1 29.6 29.6 60.0",
        "mme": "55.6 49.0 51.7 39.4 43.0 37.9 60.7",
        "bvcr": "62.7 58.4 56.5 50.3 49.6 51.8 62.8",
    },
    ("office-home", 2, "vgg16", 1, _EVERY): {
        "st": "39.5 75.3 61.2 71.6 37.0 52.0 63.6 37.5 69.5 64.5 51.4 65.9",
        "ent": "23.7 77.5 64.0 74.6 21.3 44.6 66.0 22.4 70.6 62.1 25.1 67.7",
        "mme": "49.1 78.7 65.1 74.4 46.2 56.0 68.6 45.8 72.2 68.0 57.5 71.3",
        "bvcr": "55.6 81.9 68.0 75.7 48.9 57.7 70.2 51.7 72.9 69.4 57.8 73.4",
    },
    ("office-home", 2, "vgg16", 3, _EVERY): {
        "st": "49.6 78.6 63.6 72.7 47.2 55.9 69.4 47.5 73.4 69.7 56.2 70.4",
        "ent": "48.3 81.6 65.5 76.6 46.8 56.9 73.0 44.8 75.3 72.9 59.1 77.0",
        "mme": "56.9 82.9 65.7 76.7 53.6 59.2 75.7 54.9 75.3 72.9 61.1 76.3",
        "bvcr": "63.5 84.2 69.1 76.9 60.3 61.8 79.9 58.0 75.8 73.4 61.7 79.0",
    },
    ("office-home", 7, "vgg16", 3, _EVERY): {
        "fixmatch": "52.3 78.7 63.7 72.9 47.7 54.9 70.5 49.7 72.8 69.4 57.7 70.0"
    },
    ("office-home", 4, "vgg16", 3, _ABLATED): {
        "bvcr-no-augmentation": "42.8 77.5",
        "bvcr-no-consistency": "48.0 79.6",
        "bvcr-no-inter": "51.1 82.0",
    },
    ("office-home", 6, "vgg16", 3, _ABLATED): {"bvcr-simultaneous": "53.7 83.2"},
    ("office-home", 5, "alexnet", 3, _TABLE_5): {"st": "66.7 36.1 38.8 54.3", "bvcr": "74.0 41.9 45.3 59.4"},
    ("office-home", 5, "resnet34", 3, _TABLE_5): {"st": "80.8 63.5 54.0 68.3", "bvcr": "86.9 66.8 64.7 75.1"},
    ("office31", 3, "alexnet", 1, _EVERY): {
        "st": "50.4 50.0",
        "ent": "50.7 50.0",
        "mme": "57.2 55.8",
        "bvcr": "62.6 58.3",
    },
    ("office31", 3, "alexnet", 3, _EVERY): {
        "st": "61.2 62.4",
        "ent": "64.0 66.2",
        "mme": "67.3 67.8",
        "bvcr": "66.3 70.0",
    },
}
# By the target's initial, from the three other domains, with no target labels.
_CMSDA = {
    "cmsda": {"C": 71.38, "P": 53.76, "R": 66.23, "S": 56.24},
    "cmsda-cutmix": {"C": 69.68, "P": 53.18, "R": 67.14, "S": 51.43},
}


def published(data_set: str, domains: Sequence[str], shots: int, method: str, backbone: str) -> Figure | None:
    """`domains` are the sources, then the target. A figure for the same backbone comes before others."""
    if not all(map(DATA_SETS[data_set].find, domains)):
        return None
    task = "".join(domain[0].upper() for domain in domains)
    if (data_set, len(task), shots) == ("domainnet", 4, 0) and method in _CMSDA:
        return Figure(
            _CMSDA[method][task[-1]], "resnet18.tv_in1k", "CMSDA supplement Table 2, on MiniDomainNet"
        )
    figures = []
    for (name, table, network, its_shots, tasks), methods in _BVCR.items():
        if (name, its_shots) == (data_set, shots) and method in methods:
            by_task = dict(
                zip((tasks or DATA_SETS[name].tasks).split(), methods[method].split(), strict=True)
            )
            if task in by_task:
                figures.append(Figure(float(by_task[task]), canonical_name(network), f"BVCR Table {table}"))
    return min(figures, key=lambda figure: figure.backbone != backbone, default=None)
