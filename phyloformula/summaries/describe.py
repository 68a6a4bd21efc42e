"""A model in words, before it is fitted."""

from phyloformula.design.design import Design
from phyloformula.design.identification import identification_warnings
from phyloformula.design.response import Response
from phyloformula.errors import listing
from phyloformula.formula.spec import MAIN
from phyloformula.priors.parameter import Slot
from phyloformula.rlang.nodes import Name
from phyloformula.summaries.display import Facts, Page, Remark, Table, as_html, as_text, counted


def formula_lines(response: Response) -> list[str]:
    spec = response.plan.spec
    others = [f"{Name(name)} ~ {formula.right}" for name, formula in spec.formulas.items() if name != MAIN]
    fixed = [f"{name} = {value:g}" for name, value in spec.fixed.items()]
    equated = [f'{name} = "{other}"' for name, other in spec.equated.items()]
    return [f"{spec.left} ~ {spec.formulas[MAIN].right}", *others, *fixed, *equated]


def _links(response: Response) -> str:
    family = response.family
    return "; ".join(
        f"{dpar.name} = {family.link(dpar.name)}"
        for dpar in family.dpars
        if dpar.name in {*response.predictors, *response.nonlinear.formulas}
    )


def _coding(response: Response) -> list[str]:
    """Say which category is modelled, since the sign of every coefficient depends on it."""
    variable, coding = response.plan.spec.variable, response.family.coding
    return [f"{variable}: {coding}"] if coding else []


def _data(design: Design) -> list[str]:
    lines = [counted(len(design.frame), "observation")]
    if design.dropped:
        counts = listing((f"{text} in {count:,}" for text, count in design.dropped.items()), quote=False)
        dropped = len(design.frame.scope.data) - len(design.frame)
        lines.append(f"{counted(dropped, 'row')} dropped for missing values ({counts})")
    used = {name: len(observed.frame) for name, observed in design.rows.observed.items()}
    return lines + [
        f"{name or 'the response'} uses {count:,} of them" for name, count in used.items() if count < len(design.frame)
    ]


def model_facts(design: Design) -> dict[str, list[str]]:
    families = ", ".join(response.family.name for response in design.responses)
    return {
        "Family": [families if len(design.responses) == 1 else f"MV({families})"],
        "Links": [_links(response) for response in design.responses],
        "Formula": [line for response in design.responses for line in formula_lines(response)],
        "Coding": [line for response in design.responses for line in _coding(response)],
        "Data": _data(design),
    }


def model_warnings(design: Design) -> Page:
    return [Remark(message, is_warning=True) for message in identification_warnings(design)]


def model_notes(design: Design) -> Page:
    covariances = [block.covariance for block in design.blocks]
    covariances += [
        likelihood.residual_term.covariance for likelihood in design.likelihoods if likelihood.residual_term
    ]
    notes = [note for covariance in covariances for note in covariance.notes]
    return [Remark(note) for note in dict.fromkeys(notes)]


def _prior_table(design: Design) -> Table:
    """List the priors that are set, and each class in which something is left flat."""
    flat = {
        element.slot.lineage()[-1]
        for parameter in design.parameters
        for element, prior in zip(parameter.elements, design.priors.by_key[parameter.key], strict=False)
        if prior.name == "flat"
    }
    table = design.priors.table
    slots = map(Slot, *(table[name] for name in ("class", "resp", "dpar", "nlpar", "group", "coef")))
    is_flat = table.index.isin([row for row, slot in zip(table.index, slots, strict=True) if slot in flat])
    table = table.assign(prior=table["prior"].mask((table["prior"] == "") & is_flat, "(flat)"))
    table = table[(table["prior"] != "") | (table["source"] == "user")]
    table = table.loc[:, (table != "").any() | (table.columns == "prior")]
    return Table("Priors:", list(table.columns), table.to_numpy().tolist(), is_numeric=False)


def _page(design: Design) -> Page:
    groups = [f"{block.name} ({counted(len(block.levels), 'level')})" for block in design.blocks]
    facts = Facts(model_facts(design) | {"Groups": list(dict.fromkeys(groups))})
    return [*model_warnings(design), facts, _prior_table(design), *model_notes(design)]


def model_text(design: Design) -> str:
    return as_text(_page(design))


def model_html(design: Design) -> str:
    return as_html(_page(design))
