"""Selection and execution of the search algorithm for kernel logistic regression."""

from dataclasses import replace

from klrbench.compute.arrays import FloatArray
from klrbench.kernel.kernels import estimate_median_squared_distance
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.adaptive import ADAPTIVE_CS, AdaptiveSearch
from klrbench.kernel.search.grid import GridSearch
from klrbench.kernel.search.subsample import (
    MAX_LARGE_SAMPLE_C,
    MAX_SUBSAMPLE_CENTRES,
    SearchSubsample,
)
from klrbench.kernel.search.trials import GRID_CS, SearchSpace
from klrbench.kernel.solver.problem import Problem
from klrbench.kernel.sorted_sample import MatricesFactory, SortedSample


def run_search(
    sample: SortedSample,
    problem: Problem,
    held_out_weights: FloatArray,
    space: SearchSpace,
    max_rows: int | None,
) -> tuple[GridSearch | AdaptiveSearch, MatricesFactory]:
    """Search `space` on at most `max_rows` rows, or on all rows if it is None.

    Return the finished search, and a factory of the matrices of all rows. The best trial's
    `iterate` holds the solutions of the folds that were searched.
    """
    tol, max_iter = sample.settings.tol, sample.settings.max_iter
    is_convex_grid = space.kind != "adaptive" and isinstance(problem.loss, CrossEntropyLoss)
    has_multiple_kernels = len(space.gammas or ()) != 1
    search: GridSearch | AdaptiveSearch
    if is_convex_grid and not max_rows:
        get_matrices = sample.create_matrices_factory(has_multiple_kernels=has_multiple_kernels)
        matrices, is_certified = get_matrices(space.transform_params), space.kind == "certified"
        search = GridSearch(matrices, problem, held_out_weights, is_certified, tol, max_iter)
        squared_distance = estimate_median_squared_distance(matrices.X)
        kernels = space.list_kernels(space.kernel or "gaussian", squared_distance)
        search.run(sorted(set(space.Cs or GRID_CS)), kernels, space.transform_params)
    else:
        if max_rows and space.kind == "adaptive" and space.Cs is None:
            space = replace(space, Cs=[C for C in ADAPTIVE_CS if C <= MAX_LARGE_SAMPLE_C])
        subsample = SearchSubsample.from_problem(
            problem, held_out_weights, sample.weights, max_rows
        )
        get_matrices = sample.create_matrices_factory(
            subsample.rows,
            has_multiple_kernels=has_multiple_kernels,
            max_centres=MAX_SUBSAMPLE_CENTRES if max_rows else None,
        )
        scorer = subsample.scorer
        compute_loss = scorer.compute_raw_loss if is_convex_grid else scorer.compute_calibrated_loss
        search = AdaptiveSearch(get_matrices, subsample.problem, compute_loss, space, tol, max_iter)
        if space.kind == "adaptive" and not scorer.calibrator.has_minimum_rows:
            search.run_default_trial()
        else:
            search.run()
    for trial in search.trials:
        if trial is not search.best_trial:
            trial.iterate = None
    return search, sample.create_matrices_factory() if max_rows else get_matrices
