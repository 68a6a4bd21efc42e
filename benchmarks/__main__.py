"""Usage: uv run python -m benchmarks [PART or CASE ...] [--reuse-peers]. Prints Markdown tables."""

import argparse
import warnings

import pandas as pd

from benchmarks import calls, from_r, latency, scaling, throughput
from benchmarks.cases import CASES

PARTS = ("throughput", "latency", "scaling", "calls", "from_r")


def cell(value):
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else value
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.{4 if 1 <= value < 1.1 else 3}g}"


def show(rows):
    """Print each row as it arrives, since a run is long."""
    seen = []
    for row in rows:
        if not seen:
            print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)
        seen.append(row)
    return pd.DataFrame(seen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*PARTS, *CASES], metavar="PART or CASE")
    parser.add_argument("--reuse-peers", action="store_true", help="keep peers' results for unchanged cases and data")
    arguments = parser.parse_args()
    names, reuse = arguments.names or PARTS, arguments.reuse_peers
    warnings.simplefilter("ignore")  # R-hat is in the table
    cases = [case for name, case in CASES.items() if name in names or "throughput" in names]
    show(row for case in cases for row in throughput.measure(case, reuse))
    if "latency" in names:
        show(latency.measure(reuse))
    if "scaling" in names:
        scaling.plot(show(scaling.measure()))
    if "calls" in names:
        show(calls.measure(reuse))
        show(calls.measure_many())
    if "from_r" in names:
        show(from_r.measure(reuse))


if __name__ == "__main__":
    main()
