"""The two PyMC models of a design, which have the same posterior: the plain one and the accelerated one."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from phyloformula import ops
from phyloformula.design.design import Design, add_effects
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.plain import plain_design
from phyloformula.inference.intercepts import linked_intercepts
from phyloformula.inference.regression import condensed_log_likelihood
from phyloformula.inference.variables import Variables, safe_name
from phyloformula.latent.field import Field
from phyloformula.latent.pseudo_observations import Settable, Sites, followed_scales, scale_owners
from phyloformula.ops import Array
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


@dataclass
class Built:
    """A PyMC model, and what sampling needs to know of it."""

    model: pm.Model
    variables: Variables
    values: dict[str, Array]  # the parameters, and the effects that are not integrated out
    noise: dict[str, Any] = field(default_factory=dict)  # by field key: the variables that are transported
    sites: Settable | None = None  # data that the pilot sets


def plain_model(design: Design, with_likelihood: bool = True) -> Built:
    """Each block's effects are `L @ z @ factor.T`, with `L` the Cholesky factor of its covariance."""
    design = plain_design(design)
    variables = Variables(is_plain=True)
    with pm.Model() as model:
        variables.declare_all(design)
        values = dict(variables.values)
        for block in design.blocks:
            dims = _add_coordinates(model, block)
            noise = variables.standard_normal(f"z{block.key[1:]}", (len(block.levels), len(block.columns)), dims)
            values[block.key] = pm.Deterministic(safe_name(block.key), block.effects_from(values, noise), dims=dims)
        _name_as_in_brms(model, design, values)
        state = design.state(design.rows, values)
        for likelihood in design.likelihoods if with_likelihood else ():
            _observe(model, likelihood, state)
    return Built(model, variables, values)


def _add_coordinates(model: pm.Model, block: Block) -> tuple[str, str]:
    stem = safe_name(block.key.removeprefix("r_"))
    model.add_coord(f"{stem}_level", block.levels)
    model.add_coord(f"{stem}_coef", [naming.name(coef=coef) for naming, coef in block.columns])
    return f"{stem}_level", f"{stem}_coef"


def _name_as_in_brms(model: pm.Model, design: Design, values: dict[str, Array]) -> None:
    for parameter in design.parameters:
        value = values[parameter.key]
        is_matrix = parameter.kind == "correlation"
        numbers = (value @ value.T)[np.tril_indices(parameter.shape[0], -1)] if is_matrix else value.ravel()
        for position, name in enumerate(map(safe_name, parameter.names if parameter.section else ())):
            if name not in model.named_vars:
                pm.Deterministic(name, numbers[position])


def _observe(model: pm.Model, likelihood: Likelihood, state: State) -> None:
    """Declare an observed variable, so that PyMC's predictive sampling and log-likelihood work on it."""
    name = safe_name("_".join(response.plan.spec.variable.text for response in likelihood.responses))
    name += "_observed" * (name in model.named_vars)
    y = likelihood.outcome(state)
    if not isinstance(y, np.ndarray) or likelihood.is_missing(state).any():
        pm.Potential(name, likelihood.log_density(y, state))
        return
    namings: list[Naming] = list(state.linear)
    keys = list(state.values)
    inputs = [pt.as_tensor(each) for each in (*state.linear.values(), *state.values.values())]

    def rebuilt(arrays: Sequence[Array]) -> State:
        linear = dict(zip(namings, arrays, strict=False))
        return State(state.observed, linear, dict(zip(keys, arrays[len(namings) :], strict=True)))

    def core(array: Array, stem: str) -> str:
        return f"({','.join(f'{stem}_{axis}' for axis in range(array.ndim))})"

    # The outcome's shape is passed as one more input, from which PyMC can infer it.
    signature = ",".join([core(y, "y"), *(core(each, f"x{i}") for i, each in enumerate(inputs))]) + f"->{core(y, 'y')}"
    rows = "obs" + f"_{likelihood.responses[0].name}" * bool(likelihood.responses[0].name)
    model.add_coord(rows, np.arange(len(y)))
    columns = [f"{rows}_column"] * (y.ndim - 1)
    model.add_coords(dict.fromkeys(columns, np.arange(y.shape[-1])))
    pm.CustomDist(
        name,
        np.zeros(y.shape),
        *inputs,
        logp=lambda value, _shape, *arrays: likelihood.log_density(value, rebuilt(arrays)),
        random=lambda _shape, *arrays, rng, size: likelihood.simulate(rebuilt(arrays), (), rng),
        signature=signature,
        observed=y,
        dims=(rows, *columns),
    )


def accelerated_model(design: Design, fields: Sequence[Field]) -> Built:
    """Effects in `fields` are integrated out or transported; docs/inference.md shows why that is exact."""
    variables = Variables(is_plain=False)
    with pm.Model(check_bounds=False) as model:
        variables.declare_all(design, linked_intercepts(design))
        built = Built(model, variables, dict(variables.values))
        in_fields = {block.key for field in fields for block in field.blocks}
        for block in design.blocks:
            if block.key not in in_fields:
                noise = variables.standard_normal(f"z{block.key[1:]}", block.step_shape(block.covariance.guesses))
                built.values[block.key] = block.effects_from_steps(built.values, noise)
        state = design.state(design.rows, dict(built.values))
        sites = _declare_sites(built, design, fields)
        for each in fields:
            state = add_effects(state, design.rows, _draw_field(built, each, state, sites[each.key]))
        for number, likelihood in enumerate(design.likelihoods):
            density = condensed_log_likelihood(design, likelihood, state)
            if density is None:
                density = likelihood.log_density(likelihood.outcome(state), state)
            pm.Potential(f"likelihood{number}", density)
    return built


def _declare_sites(built: Built, design: Design, fields: Sequence[Field]) -> dict[str, Sites]:
    sites, blank = {field.key: field.no_sites() for field in fields}, Settable.blank(design, fields)
    if not (blank.rows or blank.trailing):
        return sites
    numbers = itertools.count()
    built.sites = data = blank.map(lambda array: pm.Data(f"sites{next(numbers)}", array, shape=array.shape))
    ratios, owners = data.motion.ratios(design, built.values), scale_owners(design)
    for each in fields:
        if each.role == "leading":
            sites[each.key] = sites[each.key]._replace(
                rows={
                    naming: data.rows[naming].at(ops.take(ratios, followed_scales(owners, naming)))
                    for naming in each.site_namings
                }
            )
    return sites | data.trailing


def _draw_field(built: Built, each: Field, state: State, sites: Sites) -> dict[str, Array]:
    name = safe_name(each.key)
    if each.role == "integrated":
        effects, density = each.integrate(state)
        pm.Potential(f"{name}_density", density)
        return effects
    built.noise[each.key] = pm.Flat(f"{name}_noise", shape=each.shape)
    effects, density = each.transport(state, sites, built.noise[each.key])
    pm.Potential(f"{name}_density", density)
    built.values.update(effects)
    return effects
