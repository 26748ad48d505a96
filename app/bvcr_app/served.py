"""The model that the app answers with. Training swaps it while requests go on."""

from dataclasses import dataclass
from pathlib import Path

from bvcr import BvcrError, Classifier

TOP_K = 3


@dataclass
class Served:
    file: Path
    device: str
    classifier: Classifier | None = None

    def load(self, file: Path) -> Classifier:
        return Classifier(file, device=self.device)

    def require(self) -> Classifier:
        if self.classifier is None:
            raise BvcrError("There is no model yet. Label some images, then press Train the model.")
        return self.classifier
