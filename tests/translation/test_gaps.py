"""What cannot be translated is marked, and no model is fitted without it."""

import ast
import random
import re
from pathlib import Path

import pytest

import phyloformula as pf
from phyloformula.rlang.tokens import tokenize
from phyloformula.translation import r
from phyloformula.translation.script import read_source

START = "d <- data.frame(y = c(1, 2, 4), x = 1:3)\n"
MODEL = "\nfit <- brm(y ~ x, data = d)\n"


@pytest.fixture
def fitted(monkeypatch, tmp_path):
    """Stands in for the sampler, and lists the data of each model."""
    data_sets = []
    monkeypatch.setattr(pf, "brm", lambda formula, data, **_: data_sets.append(data))
    monkeypatch.chdir(tmp_path)
    return data_sets


def run(source, **variables):
    exec(pf.translate(source), variables)
    return variables


@pytest.mark.parametrize(
    "step",
    [
        "d <- mystery(d)",
        "d <- subset(d, x >)",
        "d = d[-1, ]]",
        "d$x[1 <- 0",
        "subset(d, x > 1)) -> d",
        "if (a b) {\n  k <- 1\n  d <- d[-1, ]\n}",
        "if (a b) k <- 1\nelse\n  d <- d[-1, ]",
        "f <- function() { k k\n d <<- d[-1, ] }\nf()",
        "log <- function(x) x x\nd$x <- log(d$x)",
        "if (a b)\nd <- d[-1, ]",
        "source('clean.R'))",
        "brm(y ~ x, d d)",
        "d$x[2] <- mystery()",
        "mystery(d) -> d",
        "attr(d$x, 'a') <- 1",
        "contrasts(d$x) <- contr.sum(3)",
        "k <- mystery(); d <- subset(d, x > k)",
        "k <- mystery(); e <- k + 1; d$x <- d$x * e",
        "for (i in 1:3) d$x[i] <- mystery(i)",
        "while (nrow(d) > 2) d <- d[-1, ]",
        "if (mystery()) d <- d[-1, ]",
        "if (nrow(d) > 5) x <- 1 else d <- mystery(d)",
        "k <- 1\nfor (i in 1:2) { d$x <- d$x * k; k <- mystery() }",
        "f <- function() d <<- d[-1, ]\nf()",
        "f <- function(i) d$x[i] <<- 0\ng <- function() lapply(1:2, f)\nx <- g()",
        "f <- function() d$x * k\nk <- mystery()\nd$x <- f()",
        "(function() assign('d', d[-1, ], envir = .GlobalEnv))()",
        "assign(paste0('d', ''), 1)",
        "source('clean.R')",
        "sapply(files, source)",
        "eval(parse(text = 'd <- d[-1, ]'))",
        "mystery(d <- d[-1, ])",
        "d %<>% mystery()",
        "d[, x := 0]",
        "data.table::setnames(d, 'x', 'z')",
        "data(d)",
        "attach(e); d$x <- z",
        "`[[`() <- 1; d <- `function`()",
        "log <- function(x) mystery(x)\nd$x <- log(d$x)",
        "log <- log10\nd$x <- log(d$x)",
        "d <- other::filter(d, x > 1)",
        "library(dplyr); library(plyr)\nd <- d %>% group_by(x) %>% mutate(y = mean(y))",
        "library(dplyr); library(plyr); library(tidyverse)\nd <- d %>% group_by(x) %>% mutate(y = mean(y))",
        "k <- 2\nd <- filter(d, !!k < x)",
        "d$x <- scale(d$x, robust = TRUE)",
        "d$x <- rnorm(3)",
        "d <- d %>% rowwise() %>% mutate(x = mean(c(x, y)))",
        "options(contrasts = c('contr.sum', 'contr.poly'))",
        "write.table(d[-1, ], 'out/d.txt')\nd <- read.table('d.txt')",
        "file <- 'd.csv'\nwrite.table(d, file)\nd <- read.csv('d.csv')",
        "afex::set_sum_contrasts()",
        "Sys.setlocale('LC_COLLATE', 'C')",
        "knitr::opts_knit$set(root.dir = '..')\nd <- read.csv('d.csv')",
        "setwd(mystery())\nd <- read.csv('d.csv')",
        "load(mystery())",
        "brm(y ~ x, d, stanvars = s)",
        "fits <- Map(brm, formulas, list(d))",
        "f <- function(...) brm(...)\nf(y ~ x, d)",
        "sq <- function(x) x^2\nbrm(y ~ sq(x), d)",
    ],
)
def test_a_model_is_never_fitted_without_a_step_it_may_depend_on(step, fitted):
    assert "NOT TRANSLATED (line" in pf.translate(START + step + MODEL)
    with pytest.raises(pf.PhyloformulaError, match=r"The model on line \d+ .* was not translated"):
        run(START + step + MODEL)
    assert not fitted


@pytest.mark.parametrize(
    "step",
    [
        "ggplot(d, aes(x, y)) + geom_point()",
        "p <- ggplot(d) + geom_bar()\nprint(p)\nggsave('p.pdf', p)",
        "m <- lm(y ~ x, d); summary(m); e <- residuals(m)",
        "f <- function(d) { d <- mystery(d); brm(y ~ x, d) }",
        "d <- mystery(d)\n" + START,
        "source('helpers.R')\n" + START,
        "if (!require(ape)) install.packages('ape')",
        "for (i in 1:2) { hist(d$x); d$x <- d$x + 0 }",
        "if (FALSE) brm(y ~ x, mystery(d))",
        "head(iris)",
        "Analysis for Ann's paper",
        "ggplot(d, aes(x = x, y = y) +\n  geom_point()",
        "plot(d$x,, d$y))",
        "}",
        "“quoted”",
        "if (FALSE) {\n  k <- 1 1\n  mystery()\n}",
        "pacman::p_load(brms, ape); pacman::p_load(char = c('dplyr'))",
        "Sys.setlocale('LC_ALL', 'en_GB.UTF-8')",
        "attach(d); mean(x)",
    ],
)
def test_a_step_that_no_model_needs_stops_nothing(step, fitted):
    run(START + step + MODEL)
    assert [list(each["x"]) for each in fitted] == [[1, 2, 3]]


def test_a_gap_keeps_its_text_and_line_and_earlier_models_are_fitted(fitted):
    source = START + "e <- mystery(d,\n  2)  # why\n" + MODEL + "brm(y ~ x, e)"
    text = pf.translate(source)
    assert "# NOT TRANSLATED (line 2): mystery() has no counterpart here.\n#   e <- mystery(d,\n#     2)  # why" in text
    assert [each.line for each in read_source(source).left_out] == [2, 6]
    with pytest.raises(pf.PhyloformulaError, match=r"line 6 .* 'e' from line 2"):
        run(source)
    assert len(fitted) == 1


def test_a_variable_that_the_script_never_defines_must_be_supplied(fitted):
    with pytest.raises(pf.PhyloformulaError, match="needs 'd'"):
        run(MODEL)
    run(MODEL, d="the data")
    assert fitted == ["the data"]


def test_names_are_changed_only_where_python_needs_it_and_never_clash():
    names = [
        "a.b",
        "a_b",
        "a_b_",
        "lambda",
        "lambda_",
        "None",
        "np",
        "r",
        "print",
        "`a b`",
        "`2`",
        ".x",
        "ﬁ",
        "fi",
        "`__builtins__`",
        "df",
    ]
    source = "\n".join(f"{name} <- {number}" for number, name in enumerate(names))
    variables = run(f"{source}\nall <- c({', '.join(names)})\nprint(log(c(r, np)))")
    assert list(variables["all"]) == list(range(len(names)))
    assert (variables["a_b"], variables["lambda_"], variables["fi"]) == (1, 4, 13)


@pytest.mark.parametrize(
    "text",
    [
        '"""',
        "'''",
        "\\",
        '\\"',
        "\nraise X",
        "\rraise X",
        "\u2028raise X",
        "\x0c\x85",
        "{X}",
        "a + " * 40 + '"\\',
        "coding: utf-7 +AAo-X",
    ],
)
def test_strings_names_and_comments_stay_text(text):
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\r", "\\r")
    remark = text.replace("\n", "").replace("\r", "")
    source = f'# {remark}\ns <- "{escaped}" # {remark}\nmystery("{escaped}")\n'
    source += f'l <- list("{escaped}" = 1)\nd <- tibble(a = 1) |> mutate("{escaped}" = 2)'
    variables = {}
    exec(compile(pf.translate(source).encode(), "translation", "exec"), variables)
    assert [variables["s"], *variables["l"], variables["d"].columns[1]] == [text] * 3


def test_a_syntax_error_is_one_gap_that_gives_its_place():
    text = pf.translate("Prose (with a bracket\n\n```{r}\nx <- 1\ny <- x x\nz <- 2\n```\n")
    assert "x = 1\n# NOT TRANSLATED (line 5): Syntax error" in text and "\n#   y <- x x\nz = 2" in text
    assert "line 5, column 8" in text.replace("\n# ", " ")


def test_a_file_that_is_not_r_is_refused():
    with pytest.raises(pf.PhyloformulaError, match=r"(?s)over 100 syntax errors.*line 1, column 6"):
        pf.translate("Some prose.\n" * 200)


def test_a_gap_at_a_model_names_the_sure_way(fitted):
    with pytest.raises(pf.PhyloformulaError, match=r'phyloformula::save_fit\(fit, "fit.pfit"\).*pf.load'):
        run("d <- mystery()" + MODEL)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("K = 5, group = 'g'", 'group="g"'),
        ("K = 5", "k=5"),
        ("K = 5, folds = 'grouped', group = 'g'", 'k=5, folds="grouped", group="g"'),
        ("K = 5, folds = 'loo', group = 'g'", 'folds="loo"'),
        ("K = 5, folds = c(1, 2, 1)", "folds=[1, 2, 1]"),
    ],
)
def test_kfold_makes_the_folds_that_brms_makes(arguments, expected):
    assert f"fit.kfold({expected})" in pf.translate(f"{START}{MODEL}kfold(fit, {arguments})")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("mvbind(x, y) ~ 1, d, family = c(gaussian, poisson)", r"(?s)gaussian.*poisson"),
        ("y ~ 1, d, family = c('poisson', 'sqrt')", "mu = sqrt"),
    ],
)
def test_families_in_c(arguments, expected, monkeypatch):
    monkeypatch.setattr(pf, "brm", pf.Model)
    variables = run(f"{START}fit <- brm({arguments})")
    assert re.search(expected, repr(variables["fit"]))
    assert re.search(expected, repr(pf.from_r(f"brm({arguments})", d=variables["d"])))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("setwd('C:/Users/someone/project')", "moves to the folder"),
        ("d$why", "no column or element 'why'"),
        ("d$x1 <- 1; d$x2 <- 1; d$x <- NULL; e <- list(ab = 1, ac = 2)$a", "no column or element 'a'"),
        ("list(read.tree(text = '(a,b);'))[[1]]$edge", "can be taken from a tree"),
        ("x <- 1:3; y <- unique(x)[[1]]$a", "Cannot take"),
    ],
)
def test_what_fails_when_it_runs_says_why(step, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        run(START + step)


def test_an_accent_matches_however_it_is_stored():
    variables = run("""a <- c("e\u0301", "x"); b <- "\u00e9"
        joined <- merge(data.frame(k = a), data.frame(k = b))
        found <- c(a %in% b, a == b, match(b, a), length(setdiff(a, b)), nrow(joined))""")
    assert list(variables["found"]) == [1, 0, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("options", ["{r, eval=params$run}\n", "{r}\n#| eval: !expr run\n", "{r, child='more.Rmd'}\n"])
def test_a_chunk_that_may_or_may_not_run_is_not_guessed_at(options, fitted):
    with pytest.raises(pf.PhyloformulaError, match="was not translated"):
        run(f"```{{r}}\n{START}```\n```{options}d <- d[-1, ]\n```\n```{{r}}{MODEL}```")


def test_an_update_of_nothing_is_a_gap():
    assert "only translated for a fit" in pf.translate("fit <- update(NULL, iter = 100)")


def mutated_scripts(seed, count):
    generator = random.Random(seed)
    lines = [
        line
        for path in sorted((Path(__file__).parent / "scripts").glob("*.R"))
        for line in path.read_text().split("\n")
    ]
    tokens = [[line[each.place.start : each.place.end] for each in tokenize(line)[:-1]] for line in lines]
    words = sorted({word for line in tokens for word in line if word[0].isalnum() or word[0] in '".'})
    for _ in range(count):
        start = generator.randrange(len(tokens))
        chosen = [list(line) for line in tokens[start : start + generator.randint(1, 6)]]
        for line in filter(None, generator.choices(chosen, k=generator.randint(1, 4))):
            place = generator.randrange(len(line))
            if line[place] in words:
                line[place] = generator.choice(
                    [*generator.sample(words, 8), "NULL", "c()", "list()", "`+`()", "(~ 1)", '""', "1e999"]
                )
            elif generator.random() < 0.3:
                del line[place : place + generator.randint(1, 4)]
        yield "\n".join(map(" ".join, chosen))


def check_mutations(seed, count):
    translated = 0
    for source in mutated_scripts(seed, count):
        try:
            text = pf.translate(source)
        except pf.PhyloformulaError:
            continue
        compile(ast.parse(text), source, "exec")
        attributes = [each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.Attribute)]
        assert all(hasattr(r, each.attr) for each in attributes if getattr(each.value, "id", "") == "r"), text
        translated += 1
    assert translated > count / 4


def test_damaged_scripts_give_python_or_a_clear_error():
    check_mutations(1, 500)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_many_damaged_scripts_give_python_or_a_clear_error():
    check_mutations(2, 20_000)


@pytest.mark.parametrize(
    "source",
    [
        "x <- " + " + ".join(["1"] * 5000),
        "x <- d" + " %>% head()" * 3000,
        "x <- " + " & ".join("a" * 3000),
        "if (a) 1" + " else if (b) 2" * 90,
    ],
)
def test_very_long_statements_do_not_overflow(source):
    assert len(ast.parse(pf.translate(source)).body) >= 2


@pytest.mark.parametrize(
    ("arguments", "link"),
    [
        ("y ~ x, d, Gamma()", "inverse"),
        ("y ~ x, d, Gamma", "inverse"),
        ("y ~ x, d, stats::Gamma", "inverse"),
        ("y ~ x, d, held", "inverse"),
        ("bf(y ~ x) + Gamma(), d", "inverse"),
        ("y ~ x, d, 'Gamma'", "log"),
        ("y ~ x, d, Gamma(link = log)", "log"),
        ("y ~ x, d, brmsfamily('Gamma')", "log"),
    ],
)
def test_gamma_has_the_link_that_it_has_in_r(arguments, link, monkeypatch):
    monkeypatch.setattr(pf, "brm", pf.Model)
    assert f"mu = {link}" in repr(run(f"{START}held <- Gamma()\nfit <- brm({arguments})")["fit"])


@pytest.mark.parametrize("arguments", ["y / 5 ~ x, d, Beta", "bf(y / 5 ~ x) + Beta(), d"])
def test_beta_is_known_by_the_name_of_its_function(arguments, monkeypatch):
    monkeypatch.setattr(pf, "brm", pf.Model)
    assert "Family: beta" in repr(run(f"{START}fit <- brm({arguments})")["fit"])


def test_one_index_into_a_bound_matrix_is_never_taken_for_a_column():
    start = "m <- cbind(a = c(1, 2), b = c(3, 4))\n"
    with pytest.raises(pf.PhyloformulaError, match="row and a column"):
        run(start + "cell <- m[2]")
    assert run(start + "column <- as.data.frame(m)[2]")["column"].to_dict("list") == {"b": [3, 4]}
