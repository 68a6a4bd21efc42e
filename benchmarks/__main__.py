"""Usage: uv run python -m benchmarks [NAME ...]. Measures cases, groups of cases or parts, and prints Markdown."""

import argparse
import json
import warnings

from threadpoolctl import threadpool_limits

from benchmarks import calls, from_r, latency, many_fits, report, scaling, throughput
from benchmarks.cases import CASES, GROUPS
from benchmarks.processes import WORK

PARTS = {"many_fits": many_fits, "latency": latency, "from_r": from_r, "scaling": scaling, "calls": calls}
RESULTS = WORK / "results"


def measure(name, reuse_peers):
    print("Measuring", name, flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    for result in throughput.measure(CASES[name], reuse_peers) if name in CASES else [list(PARTS[name].measure())]:
        (RESULTS / f"{name}.json").write_text(json.dumps(result))


def saved(names):
    paths = {name: RESULTS / f"{name}.json" for name in names}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def of_groups(*groups):
    return [case.name for group in groups for case in GROUPS[group]]


def tables(names):
    found = {group: report.speeds(saved(name for name in of_groups(group) if name in names)) for group in GROUPS}
    cases = saved(name for name in CASES if name in names)
    found |= {"laplace": report.beside_laplace(cases), "checks": report.checks(cases)}
    found |= saved(name for name in PARTS if name in names)
    return {title: report.markdown(rows) for title, rows in zip(found, map(list, found.values()), strict=True) if rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*GROUPS, *PARTS, *CASES], metavar="NAME", help="all by default")
    parser.add_argument("--reuse-peers", action="store_true", help="keep peers' results for unchanged cases and data")
    parser.add_argument("--report", action="store_true", help="measure nothing: print saved results and draw them")
    arguments = parser.parse_args()
    chosen = arguments.names or [*GROUPS, *PARTS]
    names = [name for choice in chosen for name in (of_groups(choice) if choice in GROUPS else [choice])]
    warnings.simplefilter("ignore")  # R-hat and divergences are in the table of checks
    if arguments.report:
        report.plot(saved(of_groups("one_tree", "structures", "many_traits")))
    else:
        with threadpool_limits(1):
            for name in names:
                measure(name, arguments.reuse_peers)
    for title, table in tables(names).items():
        print(f"\n{title}\n\n{table}")


if __name__ == "__main__":
    main()
