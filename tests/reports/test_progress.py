import io
import signal
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pandas as pd
import pytest

from phyloformula.inference import progress, runs
from tests.reports.fits import PHYLO
from tests.support import conformance_model


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(progress, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")


def run(choice):
    with progress.progress_bar("Sampling [b]<x>", 10, choice) as show:
        show(5)
        show(10)


@pytest.mark.parametrize(
    ("stream", "choice", "shows"),
    [(io.StringIO, None, False), (io.StringIO, True, True), (Terminal, None, True), (Terminal, False, False)],
)
def test_the_bar_shows_in_a_terminal_or_on_request(monkeypatch, stream, choice, shows):
    monkeypatch.setattr(sys, "stderr", output := stream())
    run(choice)
    assert ("Sampling [b]<x>" in output.getvalue() and "100%" in output.getvalue()) if shows else not output.getvalue()


def test_a_notebook_gets_one_bar_that_is_updated_and_cleared(monkeypatch):
    calls = []
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr("IPython.core.display_functions.display", lambda data, **how: calls.append((data, how)))
    run(None)
    assert [how.get("update", False) for _, how in calls] == [False, True, True]
    assert calls[0][0]["text/html"].startswith('Sampling [b]&lt;x&gt; <progress value="5" max="10">')
    assert calls[-1][0]["text/html"] == ""


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("cnt", "poisson")])
def test_the_seed_alone_decides_the_draws(response, family):
    model = conformance_model(f"{response} ~ x + {PHYLO}", family)
    first, again, other = (
        model.fit(iter=300, seed=seed, cores=cores).draws() for seed, cores in [(1, 1), (1, 3), (2, 1)]
    )
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    assert not first.equals(other)


def test_ctrl_c_returns_no_short_fit(monkeypatch):
    @contextmanager
    def interrupting(*_):
        yield lambda done: done and signal.raise_signal(signal.SIGINT)

    model = conformance_model(f"y ~ x + {PHYLO}")
    # A shell starts background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(runs, "progress_bar", interrupting)
            model.fit(iter=200_000, seed=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(model.fit(seed=1).draws("sigma")) == 4000
