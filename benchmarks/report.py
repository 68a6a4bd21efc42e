"""Turns the saved results of cases into the tables and the picture of docs/performance.md."""

import numpy as np
import pandas as pd

from benchmarks.case import ROOT
from benchmarks.cases import CASES
from benchmarks.ours import least_ess
from benchmarks.throughput import ENOUGH_DRAWS, LAPLACE

ROUGH_ESS = 50  # below this, an estimate of ESS is itself poor
PICTURED = {"brms": ("#D55E00", "s"), "MCMCglmm": ("#E69F00", "D"), "version 0.2.0": ("#777777", "^")}


def figure(value):
    """One seed on a shared machine supports two significant digits."""
    if value is None or isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    return f"{value:,}" if isinstance(value, int) else f"{float(f'{value:.2g}'):,.10g}"


def markdown(rows):
    table = pd.DataFrame(list(rows), dtype=object).dropna(axis=1, how="all")
    rule = [
        "---" if any(isinstance(value, str) and not value.startswith("~") for value in table[name]) else "--:"
        for name in table
    ]
    lines = [table.columns, rule, *(map(figure, row) for row in table.itertuples(index=False))]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def speed(record):
    return least_ess(record) / record["seconds"]


def is_rough(*records):
    return any(least_ess(record) < ROUGH_ESS for record in records)


def marked(value, *records):
    return f"~{figure(value)}" if is_rough(*records) else value


def speeds(results):
    """Yield a row for each peer that samples, or one row for a case without any."""
    for name, result in results.items():
        ours, case = result["ours"], CASES[name]
        row = {"Case": case.title, "Seconds": ours["seconds"], "ESS/s": marked(speed(ours), ours)}
        samplers = [peer for peer in case.peers if "table" in result["peers"].get(peer.name, {})]
        if not samplers:
            yield row
        for peer in samplers:
            theirs = result["peers"][peer.name]
            ratio = marked(speed(ours) / speed(theirs), ours, theirs)
            yield row | {
                "Peer": peer.name,
                "Its ESS/s": marked(speed(theirs), theirs),
                "Ratio": ratio,
                "Aim": peer.target,
            }
            row = dict.fromkeys(row)


def beside_laplace(results):
    for name, result in results.items():
        times = {peer: result["peers"].get(peer, {}).get("seconds") for peer in LAPLACE}
        if any(times.values()):
            ours = result["ours"]["seconds to enough draws"]
            yield {"Case": CASES[name].title, f"{ENOUGH_DRAWS:,} effective draws": ours, **times}


def disagreement(ours, theirs):
    """Return the largest gap between two programs' posterior means, in Monte Carlo standard errors."""
    one, other = (pd.DataFrame(record["table"]).set_index("variable") for record in (ours, theirs))
    variance = one["sd"] ** 2 / one["ess_bulk"] + other["sd"] ** 2 / other["ess_bulk"]
    # A smooth's own coefficients depend on its basis.
    return ((one["mean"] - other["mean"]).abs() / np.sqrt(variance)).filter(regex="^(?!bs_|sds_)").max()


def checks(results):
    """Yield what the speeds rest on. Only brms has our priors, so only its means are compared."""
    for name, result in results.items():
        ours, peers = result["ours"], result["peers"]
        yield {
            "Case": name,
            "ESS": least_ess(ours),
            "R-hat": f"{max(row['rhat'] for row in ours['table']):.3f}",
            "Attempts": len(ours["attempts"]),
            "Divergences": ours["divergences"],
            "Peak GB": ours.get("peak GB"),
            "Gap to brms": disagreement(ours, peers["brms"]) if "brms" in peers else None,
            "Peers": "; ".join(
                f"{peer} {figure(record['seconds'])} s"
                + (f", ESS {figure(least_ess(record))}" if "table" in record else "")
                for peer, record in peers.items()
            ),
        }


def plot(results):
    """Draw our speed and the peers' for each case that has one."""
    import matplotlib.pyplot as plt

    shown = {name: result for name, result in results.items() if PICTURED.keys() & result["peers"].keys()}
    picture, axes = plt.subplots(figsize=(8, 1.2 + 0.28 * len(shown)), layout="constrained")
    styles = {"phyloformula": ("#0072B2", "o"), **PICTURED}
    for place, result in enumerate(shown.values()):
        records = {"phyloformula": result["ours"]} | {
            peer: result["peers"][peer] for peer in PICTURED if peer in result["peers"]
        }
        values = [speed(record) for record in records.values()]
        axes.hlines(place, min(values), max(values), color="0.8", zorder=1)
        for program, record in records.items():
            colour, marker = styles[program]
            axes.plot(speed(record), place, marker, color=colour, mfc="white" if is_rough(record) else colour)
    for program, (colour, marker) in styles.items():
        axes.plot([], [], marker, color=colour, label=program)
    axes.set(
        xscale="log", xlabel="Effective draws a CPU second (hollow: a rough estimate)", ylim=(len(shown) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(shown)), [CASES[name].title.replace("`", "") for name in shown])
    axes.xaxis.set_major_formatter(lambda value, _: figure(value))
    axes.tick_params(left=False)
    axes.grid(axis="x", color="0.93")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    picture.legend(loc="outside upper right", ncols=len(styles), frameon=False, handletextpad=0.1)
    picture.savefig(ROOT / "docs" / "speed.png", dpi=130)
