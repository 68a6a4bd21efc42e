"""A paper's table of estimates and its methods paragraph."""

from phyloformula.bound_model import FittedModel, parts_of
from phyloformula.pooling.parts import inputs_of
from phyloformula.posterior.arguments import require_choice
from phyloformula.summaries.convergence import convergence_problems, is_prior_only
from phyloformula.summaries.describe import model_notes, model_warnings
from phyloformula.summaries.display import Page, Remark, Table
from phyloformula.summaries.markup import MARKUPS
from phyloformula.summaries.methods_text import methods_paragraph
from phyloformula.summaries.printed import parameter_tables
from phyloformula.summaries.summary import summary


class Report(str):
    """Text that a terminal shows without quotes, and a notebook formatted."""

    format_name = "markdown"

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> str | None:
        return str(self) if self.format_name == "markdown" else None

    def _repr_html_(self) -> str | None:
        return str(self) if self.format_name == "html" else None


def report(
    fit: FittedModel, format: str = "markdown", *, prob: float = 0.95, robust: bool = False, hdi: bool = False
) -> Report:
    """Return a table of the estimates and a methods paragraph, as text to paste into a paper.

    The paragraph gives the model, the data, the trees, the priors, the sampler's settings, its diagnostics and the
    versions that made the draws. Anything that is wrong with the fit comes first.

    Parameters
    ----------
    format
        `"markdown"`, `"html"` or `"latex"`.
    prob, robust, hdi
        As in `summary`.
    """
    require_choice("format", format, MARKUPS)
    markup, table = MARKUPS[format], summary(fit, prob, robust, hdi)
    interval = f"{100 * prob:g}% {'highest-density' if hdi else 'credible'} interval"
    centre, spread = ("Median", "MAD") if robust else ("Mean", "SD")
    caption = f"{'Prior' if is_prior_only(fit) else 'Posterior'} {centre.lower()}, "
    caption += (
        f"{'scaled median absolute deviation' if robust else 'standard deviation'} and {interval} of each parameter."
    )
    header = ["Parameter", centre, spread, f"{100 * prob:g}% {'HDI' if hdi else 'CI'}", "R-hat", "Bulk ESS", "Tail ESS"]
    rows = [row for section in parameter_tables(fit, table) if isinstance(section, Table) for row in _rows(section)]
    problems = [*convergence_problems(fit), *_words(model_warnings(fit.design))]
    notes = _words(model_notes(fit.design))
    blocks = [
        *(markup.paragraph([f"Warning: {problem}"]) for problem in problems),
        markup.table(caption, header, rows),
        markup.paragraph(methods_paragraph(fit, table, _pooled_over(fit))),
    ]
    if notes:
        blocks.append(markup.paragraph(["Notes: ", " ".join(notes)]))
    result = Report("\n\n".join(blocks) + "\n")
    result.format_name = format
    return result


def _words(page: Page) -> list[str]:
    return [element.words for element in page if isinstance(element, Remark)]


def _rows(section: Table) -> list[list[str]]:
    heading = section.title.splitlines()[-1].rstrip(":")
    rows = [[f"Group {heading[1:]}" if heading.startswith("~") else heading.capitalize()]]
    for label, *numbers in section.rows:
        centre, spread, lower, upper, *mixing = (number.replace("-", "\N{MINUS SIGN}") for number in numbers)
        rows.append([label, centre, spread, f"{lower} to {upper}", *mixing[:3]])
    return rows


def _pooled_over(fit: FittedModel) -> list[str]:
    data, data2 = inputs_of(parts_of(fit.model))
    samples = [value[0] for value in data2.values() if isinstance(value, list)]
    kinds = ["trees" if source.vcv is not None and source.matrix is None else "matrices" for source in samples]
    if isinstance(data, list):
        kinds.insert(0, "data sets")
    return list(dict.fromkeys(kinds)) or ["copies of its inputs"]
