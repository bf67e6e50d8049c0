"""The catalogue of datasets that can be loaded by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CatalogueEntry:
    """A named dataset and its id on OpenML."""

    title: str
    openml_id: int
    shape: tuple[int, int, int] | None = None  # rows, features and classes, if they are verified
    label: str = "class"  # the label column in OpenML's file


CATALOGUE = {
    "satimage": CatalogueEntry("Satimage", 182, (6430, 36, 6)),
    "gas-drift": CatalogueEntry("Gas Sensor", 1476, (13910, 128, 6)),
    "dionis": CatalogueEntry("Dionis", 41167, (416188, 60, 355)),
    "aloi": CatalogueEntry("ALOI", 42396, (108000, 128, 1000), "target"),
    "letter": CatalogueEntry("letter", 6, (20000, 16, 26)),
    "pendigits": CatalogueEntry("pendigits", 32, (10992, 16, 10)),
    "cmc": CatalogueEntry("cmc", 23),
    "kr-vs-kp": CatalogueEntry("kr-vs-kp", 3),
    "optdigits": CatalogueEntry("optdigits", 28),
    "spambase": CatalogueEntry("spambase", 44),
    "texture": CatalogueEntry("texture", 40499),
    "theorem-proving": CatalogueEntry("theorem-proving", 1475),
    "wall-robot": CatalogueEntry("wall-robot", 1497),
    "waveform-noise": CatalogueEntry("waveform-noise", 60),
}
ALIASES = {"gas-sensor": "gas-drift"}

# Remarks for the report on files that differ from OpenML's, by `Dataset.checksum`.
CAVEATS = {
    "b441c9c60d558695a389d88f22c3eb0ed202d0a2e483eff35f5553ee94f9b12e": (
        "This copy of ALOI is not OpenML's file. Its rows are in another order, and its first "
        "classes may be other objects."
    ),
}


def normalize_dataset_name(name: str) -> str:
    """Return the canonical catalogue key for `name`, or `name` unchanged if there is none."""
    normalized = name.lower().replace("_", "-").replace(" ", "-")
    normalized = ALIASES.get(normalized, normalized)
    return normalized if normalized in CATALOGUE or normalized == "digits" else name
