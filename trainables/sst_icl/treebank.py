"""The Stanford Sentiment Treebank (Socher et al., 2013), as reviews with three classes."""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

DOWNLOAD = {
    "url": "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
    "sha256": "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
}
CLASSES = {"0": 0, "1": 0, "2": 1, "3": 2, "4": 2}  # negative, neutral, positive
# A token may hold a no-break space, so trees are not split at spaces.
LEAF = re.compile(r"\([0-4] ([^()]+)\)")
ESCAPES = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*", "\xa0": " "}


class Review(NamedTuple):
    text: str
    sentiment: int


def read(path: Path, split: str) -> list[Review]:
    """Return a split's reviews. `path` is the published archive, or a folder that holds its trees."""
    try:
        root = path if path.is_dir() else zipfile.Path(path)
        candidates = root / f"{split}.txt", root / "trees" / f"{split}.txt"
        file = next(candidate for candidate in candidates if candidate.exists())
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (StopIteration, zipfile.BadZipFile, UnicodeError):
        raise ValueError(
            f"is neither the treebank's archive nor a folder with its {split}.txt in UTF-8."
        ) from None
    reviews = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        if line[0] != "(" or line[1:2] not in CLASSES or line.count("(") != line.count(")"):
            raise ValueError(f"is not the treebank: line {number} of {split}.txt is not a whole tree.")
        text = " ".join(LEAF.findall(line))
        for escape, meaning in ESCAPES.items():
            text = text.replace(escape, meaning)
        reviews.append(Review(text, CLASSES[line[1]]))
    return reviews
