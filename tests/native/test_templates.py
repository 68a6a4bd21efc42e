"""A program that is made from another model's template must be the one that a fresh process would make."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import phyloformula as pf
from phyloformula.inference import target
from phyloformula.inference.sampling import prepare
from phyloformula.native import templates
from phyloformula.native.program import Machine, Program
from tests.many.cases import PHYLOGENETIC, random_tree, simulated
from tests.structures.solvers import use_solver
from tests.structures.test_solvers import CASES, DATA2, model_for
from tests.support import conformance_cases, conformance_objects


@pytest.fixture(autouse=True)
def no_templates(monkeypatch):
    monkeypatch.setattr(templates, "_TEMPLATES", type(templates._TEMPLATES)())


def described(program):
    def plain(argument):
        return (argument.shape, argument.tobytes()) if isinstance(argument, np.ndarray) else argument

    calls = {name: [(kernel, *map(plain, rest)) for kernel, rest in calls] for name, calls in program.calls.items()}
    return calls, {span: plain(array) for span, array in program.stored.items()}, program.spans


def random_graph(rng):
    """One outline, with data that invite each of the lowering's short cuts: zeros, ones, twins and runs of indices."""
    floats = [np.zeros(6), np.ones(6), np.full(6, 2.0), np.arange(6.0), rng.normal(size=6)]
    indices = [np.arange(6), np.zeros(6, int), rng.permutation(6), rng.integers(6, size=6)]
    a, b, c = (pt.constant(floats[rng.integers(5)]) for _ in range(3))
    i, j = (pt.constant(indices[rng.integers(4)]) for _ in range(2))
    matrix = rng.normal(size=(6, 6)).copy(order=rng.choice(["C", "F"]))
    x = pt.tensor(shape=(6,))
    y = pt.zeros(6)[j].inc(x[i] * a + b) + pt.exp(x * c) + pt.where(a > 0, x * a, matrix @ x)
    return x, (y ** pt.constant(float(rng.integers(1, 4)), dtype="float64")).sum()


def test_other_data_give_the_program_of_a_first_use():
    for seed in range(3):
        rng, kept = np.random.default_rng(seed), templates._TEMPLATES
        kept.clear()
        for _ in range(25):
            x, total = random_graph(rng)

            def derive(x=x, total=total):
                return {"out": [total, pytensor.grad(total, x)]}

            reused = templates.shared_program({"x": {x: (6,)}}, [[total]], None, derive)
            templates._TEMPLATES = type(kept)()
            assert described(reused) == described(templates.shared_program({"x": {x: (6,)}}, [[total]], None, derive))
            templates._TEMPLATES = kept
            machines, at = [Machine(reused), Machine(Program({"x": {x: (6,)}}, derive()))], rng.normal(size=6)
            machines[0]["x"][:] = machines[1]["x"][:] = at
            np.testing.assert_allclose(machines[0].run("out"), machines[1].run("out"), rtol=1e-10)
        assert len(kept) == 1


def model(formula=PHYLOGENETIC, seed=0, tree=0, **arguments):
    return pf.Model(formula, simulated(seed), data2={"A": random_tree(tree)}, **arguments)


def assert_right_after(first, second, monkeypatch):
    """Return whether the second model used the first's template."""
    prepare(first.design, "auto")
    count = len(templates._TEMPLATES)
    reused = prepare(second.design, "auto")[0]
    is_shared = len(templates._TEMPLATES) == count
    templates._TEMPLATES.clear()
    fresh = prepare(second.design, "auto")[0]
    monkeypatch.setattr(target, "shared_program", lambda inputs, _, __, derive: Program(inputs, derive()))
    plain = prepare(second.design, "auto")[0]
    position = fresh.guess + 0.1 * fresh.spread * np.random.default_rng(0).normal(size=len(fresh.guess))
    reused, fresh, plain = (
        np.hstack([*one.density(position), *map(np.ravel, one.values(position).values())])
        for one in (reused, fresh, plain)
    )
    np.testing.assert_array_equal(reused, fresh)
    np.testing.assert_allclose(reused, plain, rtol=1e-9, atol=1e-9)
    return is_shared


@pytest.mark.parametrize(
    ("change", "is_shared"),
    [
        ({"tree": 1}, True),
        ({"seed": 1}, True),
        ({"formula": "z ~ x + (1|gr(sp, cov=A))"}, True),
        ({"prior": pf.prior("student_t(7, 0, 7)", "sd")}, True),
        ({"prior": pf.prior("exponential(1)", "sd")}, False),
        ({"prior": pf.prior("student_t(3, 0, 2.5)", "sigma", ub=9)}, False),
        ({"family": "gaussian(softplus)"}, False),
    ],
)
def test_a_template_is_shared_only_when_nothing_but_numbers_differs(change, is_shared, monkeypatch):
    assert assert_right_after(model(), model(**change), monkeypatch) == is_shared


def test_thresholds_share_a_template(monkeypatch):
    first, second = (
        pf.Model("y ~ x", data.assign(y=data.y.rank().astype(int) % 3 + 1), "cumulative", pf.prior(prior, "Intercept"))
        for data, prior in [(simulated(0), "normal(0, 1)"), (simulated(1), "normal(1, 3)")]
    )
    assert assert_right_after(first, second, monkeypatch)


def test_other_bounds_are_not_taken_for_the_same(monkeypatch):
    first, second = (model(prior=pf.prior("normal(0, 1)", "b", lb=bound)) for bound in (-1, -2))
    assert_right_after(first, second, monkeypatch)


@pytest.mark.long
@pytest.mark.parametrize("case", conformance_cases())
def test_every_model_after_one_of_other_data(case, monkeypatch):
    objects, call = conformance_objects(), conformance_cases()[case]["call"]
    other = objects["d"].iloc[::-1].assign(x=lambda d: 1.1 * d.x)
    assert_right_after(pf.from_r(call, **objects), pf.from_r(call, **objects | {"d": other}), monkeypatch)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(("solver", "formula"), CASES)
def test_every_solver_after_other_data(solver, formula, monkeypatch):
    use_solver(monkeypatch, solver)
    first = model_for(formula)
    other = first.data.assign(y=first.data.y[::-1].to_numpy(), k=first.data.k + 1).sample(frac=1, random_state=0)
    assert_right_after(first, pf.Model(formula, other, first.family, data2=DATA2), monkeypatch)
