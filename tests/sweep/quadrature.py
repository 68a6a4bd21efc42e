"""The posterior of a normal model with at most one group term, by dense algebra on a grid of its two variances."""

import numpy as np
import pandas as pd
from scipy import special

COARSE, FINE = 0.25, 7  # the first grid's step in a log standard deviation, and the parts that a cell is cut into


def reference_draws(case, design, count=40_000):
    """Return independent draws. The design supplies only the priors and the columns' names."""
    (predictor,), priors, rng = design.predictors.values(), design.priors.by_key, np.random.default_rng(0)
    columns = pd.get_dummies(case.data[[name for name in ("x", "f") if name in case.data]], prefix_sep="", dtype=float)
    columns = columns[predictor.population.names]
    names, coefficient_priors = ["Intercept", *(f"b_{name}" for name in columns)], priors["Intercept"] + priors["b"]
    y, weights = case.data["y"].to_numpy(), np.asarray(case.data.get("w", np.ones(case.rows)))
    # In units that keep the algebra well conditioned.
    sizes, shifts = y.std() / np.r_[1, columns.std()], np.r_[y.mean(), np.zeros(columns.shape[1])]
    table = np.column_stack([np.ones(len(y)), (columns - columns.mean()) / columns.std(), (y - y.mean()) / y.std()])
    normals = [each.arguments if each.name == "normal" else (0, np.inf) for each in coefficient_priors]
    means, precisions = (np.transpose(normals)[0] - shifts) / sizes, (sizes / np.transpose(normals)[1]) ** 2
    matrix = np.zeros((len(y), len(y))) if case.group_matrix is None else case.group_matrix
    spectrum, vectors = np.linalg.eigh(matrix * np.sqrt(np.outer(weights, weights)))
    spectrum[spectrum < 1e-11 * spectrum.max()] = 0
    table = vectors.T @ (table * np.sqrt(weights)[:, None])
    scales = {"sigma": priors["sigma"][0]} | {block.sd.names[0]: priors[block.sd.key][0] for block in design.blocks}

    def given(logs):
        """Return the log density at each row of log standard deviations, and the coefficients' moments there."""
        variances = np.exp(2 * logs[:, :1]) + np.exp(2 * logs[:, -1:]) * spectrum
        products = (1 / variances @ (table[:, :, None] * table[:, None]).reshape(len(y), -1)).reshape(
            len(logs), *[table.shape[1]] * 2
        )
        precision, pull = products[:, :-1, :-1] + np.diag(precisions), products[:, :-1, -1] + precisions * means
        centres = (np.linalg.pinv(precision, hermitian=True) @ pull[..., None])[..., 0]
        squares = ((table[:, -1] - centres @ table[:, :-1].T) ** 2 / variances).sum(axis=1)
        squares += (centres - means) ** 2 @ precisions
        density = -(squares + np.log(variances).sum(axis=1) + np.linalg.slogdet(precision)[1]) / 2
        density += (len(y) - weights.sum()) * logs[:, 0] + logs.sum(axis=1)
        density += sum(prior.log_density(y.std() * np.exp(logs[:, k])) for k, prior in enumerate(scales.values()))
        return density, centres, precision

    axis = np.arange(-16, 9, COARSE)
    axes = [axis] + [axis - np.log(spectrum.mean() or 1) / 2] * len(design.blocks)
    coarse = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(scales))
    density = given(coarse)[0]
    within = np.stack(np.meshgrid(*[(np.arange(FINE) - FINE // 2) / FINE] * len(scales)), -1).reshape(-1, len(scales))
    fine = (coarse[density > density.max() - 16, None] + COARSE * within).reshape(-1, len(scales))
    density, centres, precision = given(fine)
    cells = rng.choice(len(fine), count, p=special.softmax(density))
    noise = np.linalg.solve(np.linalg.cholesky(precision[cells]).mT, rng.normal(size=(count, len(names), 1)))[..., 0]
    logs = fine[cells] + COARSE / FINE * rng.uniform(-0.5, 0.5, (count, len(scales)))
    draws = np.hstack([shifts + sizes * (centres[cells] + noise), y.std() * np.exp(logs)])
    # A Student prior on the intercept was taken as flat so far.
    is_left_out = coefficient_priors[0].name == "student_t"
    log_weights = coefficient_priors[0].log_density(draws[:, 0]) if is_left_out else np.zeros(count)
    return pd.DataFrame(draws[rng.choice(count, count, p=special.softmax(log_weights))], columns=[*names, *scales])
