"""Table 1 of Wen, Betken and Hang, and the protocol of each of its rows."""

from dataclasses import dataclass
from typing import Any

from klrbench.data.sources.catalogue import CATALOGUE, normalize_dataset_name
from klrbench.experiment.model_settings import ModelSettings
from klrbench.experiment.scenarios import SCENARIOS
from klrbench.report.statistics import ScoreSummary
from klrbench.results.run import Run

PAPER_DRAW_COUNT = 10
DEVIATIONS_NOTE = (
    "The implementation deviates from Wen, Betken and Hang in two ways. All class scores are free, "
    "whereas their Eq. (6) fixes the last one at 0. Training and model selection use the plain "
    "cross-entropy, and their Eq. (8) truncates only the predictions."
)


@dataclass(frozen=True)
class PublishedRow:
    """One row of Table 1.

    `sizes` are the numbers of source, test and adaptation rows. `baseline` and `ccp` are the mean
    and the standard deviation of the accuracy in percent.
    """

    dataset: str
    kind: str
    sizes: tuple[int, ...]
    baseline: tuple[float, float]
    ccp: tuple[float, float]

    @property
    def config_name(self) -> str:
        """The name of the shipped config."""
        dataset = CATALOGUE[self.dataset].title.lower().replace(" ", "_")
        return f"{dataset}_{self.kind.replace('_', '')}"

    @property
    def title(self) -> str:
        return f"{CATALOGUE[self.dataset].title} {self.kind.replace('_', ' ')}"

    def compute_interval(self, method: str) -> tuple[float, float, float]:
        """Return the mean of `method` and the bounds of its 95% interval over source draws."""
        from scipy.special import stdtrit

        mean, std = self.accuracies[method]
        half_width = float(stdtrit(PAPER_DRAW_COUNT - 1, 0.975)) * std / PAPER_DRAW_COUNT**0.5
        return mean, mean - half_width, mean + half_width

    @property
    def accuracies(self) -> dict[str, tuple[float, float]]:
        return {"baseline": self.baseline, "ccp": self.ccp}

    def get_accuracy(self, method: str) -> ScoreSummary | None:
        return ScoreSummary(*self.accuracies[method]) if method in self.accuracies else None

    def build_scenario_config(self) -> dict[str, Any]:
        """Return the resolved `scenario` block of the row's protocol."""
        scenario = SCENARIOS[self.kind]
        sizes = zip(("n_source", "n_test", scenario.adaptation_size_key), self.sizes, strict=False)
        return scenario.model_validate({"kind": self.kind, **dict(sizes)}).model_dump(mode="json")


# `reproduce` runs the rows in this order, so the small datasets come first.
TABLE_1 = (
    PublishedRow("satimage", "long_tail", (1500, 1000), (80.51, 3.70), (84.56, 1.32)),
    PublishedRow("satimage", "label_shift", (2400, 1200, 1200), (89.80, 3.90), (96.46, 2.42)),
    PublishedRow("satimage", "transfer", (1500, 1000, 1000), (80.51, 3.70), (84.47, 1.98)),
    PublishedRow("gas-drift", "long_tail", (3000, 1000), (85.57, 5.97), (90.49, 4.47)),
    PublishedRow("gas-drift", "label_shift", (3000, 3000, 1000), (96.14, 0.89), (96.52, 1.30)),
    PublishedRow("gas-drift", "transfer", (3000, 1000, 1000), (85.97, 5.57), (90.27, 4.78)),
    PublishedRow("dionis", "long_tail", (14200, 7100), (80.71, 0.87), (83.67, 1.10)),
    PublishedRow("dionis", "label_shift", (14200, 14200, 7100), (77.69, 1.58), (82.73, 1.40)),
    PublishedRow("dionis", "transfer", (14200, 7100, 5000), (80.72, 0.88), (84.22, 0.99)),
)


def find_published_row(run: Run) -> PublishedRow | None:
    """Return the row of Table 1 whose protocol `run` follows, for any seeds and source draws."""
    model = run.config["model"]
    paper_model = ModelSettings.model_validate({"preset": "paper"}).model_dump(mode="json")
    has_paper_model = (
        model["tol"] <= paper_model["tol"]
        and model["search"] != "adaptive"
        and model.get("kernel") != "laplace"
        and model.get("warp") in (None, "none")
        and not any(
            map(model.get, ("calibrate", "whiten", "estimator", "outputs", "schedule", "centres"))
        )
        and all(
            model[key] == paper_model[key]
            for key in ("C", "gamma", "folds", "scaling", "reference_class", "truncation")
        )
    )
    return _find_row_by_sampling(run) if has_paper_model else None


def _find_row_by_sampling(run: Run) -> PublishedRow | None:
    """Return the row with the same dataset, scenario and number of target draws as `run`."""
    dataset = run.config["dataset"]
    is_modified = any(
        map(dataset.get, ("label", "ignore", "categorical", "group", "first_classes", "test"))
    )
    if is_modified or run.draw_counts[1] != PAPER_DRAW_COUNT:
        return None
    for row in TABLE_1:
        entry = CATALOGUE[row.dataset]
        has_same_name = (
            normalize_dataset_name(dataset["name"] or "") == row.dataset
            or dataset["openml"] == entry.openml_id
        )
        has_same_scenario = _drop_unset_keys(run.config["scenario"]) == _drop_unset_keys(
            row.build_scenario_config()
        )
        # The row count is verified on loading, and may be lower here after dropping duplicates.
        if has_same_name and entry.shape and run.shape[1:] == entry.shape[1:] and has_same_scenario:
            return row
    return None


def _drop_unset_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without None values, whose keys an older release's runs may omit."""
    return {key: value for key, value in settings.items() if value is not None}


def compute_tolerance(
    measured: ScoreSummary, source_draw_count: int, published: ScoreSummary
) -> float:
    """Return two standard errors of the difference of the means; each source draw is one sample."""
    variance = measured.std**2 / source_draw_count + published.std**2 / PAPER_DRAW_COUNT
    return float(2 * variance**0.5)
