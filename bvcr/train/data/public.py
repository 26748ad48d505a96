"""The public data sets that --data knows by name."""

from dataclasses import dataclass, replace
from pathlib import Path

from bvcr.labels.names import name_key
from bvcr.train.data.domains import domain_key, subfolders

LISTS_URL = (
    "https://raw.githubusercontent.com/VisionLearningGroup/SSDA_MME/"
    "ee04dddc846eec12eff1cbf2b0fa746945c2b173/data/txt"
)
_DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="
_DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_RESEARCH_ONLY = "for non-commercial research and education only"
_ASK_THE_AUTHORS = "published for research; see its page before any other use"


@dataclass(frozen=True)
class Archive:
    file: str
    url: str
    md5: str | None
    domains: dict[str, int | None]
    """Each domain's folder, with its count of images where that is known."""
    wrapper: str = ""
    """The folder that the domains unpack into."""


@dataclass(frozen=True, kw_only=True)
class DataSet:
    folder: str
    """In the cache."""
    credit: str
    terms: str
    page: str
    archives: tuple[Archive, ...]
    lists: str | None = None
    """The folder of its standard lists, below LISTS_URL."""
    tasks: str = ""
    """The BVCR paper's, in its order, by the initials of source and target."""

    @property
    def domains(self) -> list[str]:
        return [domain for archive in self.archives for domain in archive.domains]

    def find(self, name: str) -> str | None:
        return next((domain for domain in self.domains if domain_key(domain) == domain_key(name)), None)

    def default_sources(self, *targets: str) -> list[str]:
        others = [domain for domain in self.domains if domain not in map(self.find, targets)]
        real = self.find("real")
        return [real] if self.lists and real and real in others else others

    def default_tasks(self) -> list[tuple[tuple[str, ...], str]]:
        by_initial = {domain[0].upper(): domain for domain in self.domains}
        published = [
            ((by_initial[source],), by_initial[target]) for source, target in map(tuple, self.tasks.split())
        ]
        return [*published] or [(tuple(self.default_sources(target)), target) for target in self.domains]


_DOMAINNET_ARCHIVES = tuple(
    Archive(f"{domain}.zip", f"{_DOMAINNET_URL}/{folder}{domain}.zip", md5, {domain: None})
    for folder, domain, md5 in (
        ("groundtruth/", "clipart", "cd0d8f2d77a4e181449b78ed62bccf1e"),
        ("groundtruth/", "painting", "1ae32cdb4f98fe7ab5eb0a351768abfd"),
        ("", "real", "dcc47055e8935767784b7162e7c7cca6"),
        ("", "sketch", "658d8009644040ff7ce30bb2e820850f"),
        ("", "infograph", "720380b86f9e6ab4805bb38b6bd135f8"),
        ("", "quickdraw", "bdc1b6f09f277da1a263389efe0c7a66"),
    )
)
_DOMAINNET_345 = DataSet(
    folder="domainnet",
    credit="DomainNet (Peng et al., ICCV 2019)",
    terms=_RESEARCH_ONLY,
    page="http://ai.bu.edu/M3SDA/",
    archives=_DOMAINNET_ARCHIVES,
)
DATA_SETS = {
    "office31": DataSet(
        folder="office31",
        credit="Office-31 (Saenko et al., ECCV 2010)",
        terms=_ASK_THE_AUTHORS,
        page="https://faculty.cc.gatech.edu/~judy/domainadapt/",
        archives=(
            Archive(
                "domain_adaptation_images.tar.gz",
                f"{_DRIVE}0B4IapRTv9pJ1WGZVd1VDMmhwdlE&resourcekey=0-gNMHVtZfRAyO_t2_WrOunA",
                "1b536d114869a5a8aa4580b89e9758fb",
                {"amazon": 2817, "dslr": 498, "webcam": 795},
            ),
        ),
        lists="office",
        tasks="WA DA",
    ),
    "office-home": DataSet(
        folder="office-home",
        credit="Office-Home (Venkateswara et al., CVPR 2017)",
        terms=_RESEARCH_ONLY,
        page="https://www.hemanthdv.org/officeHomeDataset.html",
        archives=(
            Archive(
                "OfficeHomeDataset_10072016.zip",
                f"{_DRIVE}0B81rNlvomiwed0V1YUxQdC1uOTg&resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw",
                "b1c14819770c4448fd5b6d931031c91c",
                {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
                "OfficeHomeDataset_10072016",
            ),
        ),
        lists="office_home",
        tasks="RC RP RA PR PC PA AP AC AR CR CA CP",
    ),
    "domainnet": replace(
        _DOMAINNET_345, archives=_DOMAINNET_ARCHIVES[:4], lists="multi", tasks="RC RP PC CS SP RS PR"
    ),
    "domainnet-345": _DOMAINNET_345,
    "pacs": DataSet(
        folder="pacs",
        credit="PACS (Li et al., ICCV 2017)",
        terms=_ASK_THE_AUTHORS,
        page="https://dali-dl.github.io/project_iccv2017.html",
        archives=(
            Archive(
                "PACS.zip",
                f"{_DRIVE}1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
                None,
                {"photo": 1670, "art_painting": 2048, "cartoon": 2344, "sketch": 3929},
                "kfold",
            ),
        ),
    ),
}


def named(data: str) -> str | None:
    """The data set that `data` names. A folder of that name wins."""
    if Path(data).expanduser().is_dir():
        return None
    keys = {name_key(name.replace("-", "")): name for name in DATA_SETS}
    return keys.get(name_key(data.replace("-", "")))


def recognise(root: Path) -> str | None:
    """The first data set that has every domain in `root`."""
    found = [folder.name for folder in subfolders(unwrap(root))]
    matches = [name for name, data_set in DATA_SETS.items() if all(map(data_set.find, found))]
    return matches[0] if len({DATA_SETS[name].folder for name in matches}) == 1 else None


def unwrap(root: Path) -> Path:
    """Step into the folder that an official archive unpacks to."""
    wrappers = {archive.wrapper for data_set in DATA_SETS.values() for archive in data_set.archives}
    inside = subfolders(root)
    return inside[0] if len(inside) == 1 and inside[0].name in wrappers else root
