"""The `phyloformula` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from phyloformula.errors import PhyloformulaError
from phyloformula.translation.python import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="phyloformula", description="brms's formulas for Python.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "an R analysis into Python, without running it"
    command = commands.add_parser("translate", help=f"translate {summary}", description=f"Translate {summary}.")
    command.add_argument("source", type=Path, help="an .R, .Rmd or .qmd file")
    command.add_argument("-o", "--output", type=Path, help="a .py or .ipynb file; without it the script is printed")
    command.add_argument("-f", "--force", "--overwrite", action="store_true", help="replace the output if it exists")
    command.add_argument("--all-chunks", action="store_true", help="translate chunks with eval = FALSE too")
    return parser


def _write(text: str, source: Path, output: Path, force: bool) -> None:
    try:
        if output.exists() and output.samefile(source):
            raise PhyloformulaError(f"'{output}' is the script itself. Choose another output.")
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise PhyloformulaError(f"'{output}' exists. Choose another output, or replace it with --force.") from None
    except OSError as error:
        raise PhyloformulaError(f"Cannot write '{output}': {error.strerror}.") from None


def _translate(source: Path, output: Path | None, force: bool, all_chunks: bool) -> None:
    from phyloformula.translation.output import SURE_WAY, idle_models_remark
    from phyloformula.translation.script import read_source, render

    if output is not None and output.suffix.lower() not in (".py", ".ipynb"):
        raise PhyloformulaError(f"The output '{output}' must end in .py or .ipynb.")
    notebook = output is not None and output.suffix.lower() == ".ipynb"
    translation = read_source(source, notebook, all_chunks)
    if output is None:
        # Python reads a script as UTF-8, but on Windows it writes redirected output in the locale's code page.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(render(translation, notebook))
    else:
        _write(render(translation, notebook), source, output, force)
    for outcome in translation.left_out:
        stop = " The Python stops here, since this fits a model." if outcome.fits_model else ""
        print(printable(f"{source}: line {outcome.line}: not translated. {outcome.problem}{stop}"), file=sys.stderr)
    count = sum(not outcome.problem for outcome in translation.outcomes)
    print(f"Translated {count:,} of {len(translation.outcomes):,} statements.", file=sys.stderr)
    if translation.idle_models:
        print(idle_models_remark(translation.idle_models), file=sys.stderr)
    if any(outcome.fits_model for outcome in translation.left_out):
        print(SURE_WAY, file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if a translation was written, even one with gaps, and 1 if none was."""
    arguments = _parser().parse_args(argv)
    try:
        _translate(arguments.source, arguments.output, arguments.force, arguments.all_chunks)
    except PhyloformulaError as error:
        print(f"phyloformula: {error}", file=sys.stderr)
        return 1
    return 0
