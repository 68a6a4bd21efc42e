import io
import sys

import nbformat
import pytest

import phyloformula as pf
from phyloformula.translation import r
from phyloformula.translation.command import main
from phyloformula.translation.script import read_source

DOCUMENT = "# Title\n\nSome *prose*.\n\n```{r}\nx <- 1 # one\n\nmystery(x)\n```\n\nMore.\n\n```{r}\nx + 1\n```\n"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "analysis.Rmd"
    path.write_bytes(b"\xef\xbb\xbf" + DOCUMENT.replace("\n", "\r\n").encode())
    return path


def test_the_command_writes_a_script_and_lists_the_gaps(source, capsys):
    output = source.with_suffix(".py")
    assert main(["translate", str(source), "-o", str(output)]) == 0
    assert output.read_text() == pf.translate(DOCUMENT) == pf.translate(str(source))
    assert "# Some *prose*.\n\nx = 1  # one\n" in output.read_text()
    assert "line 8: not translated. mystery()" in capsys.readouterr().err


def test_a_notebook_has_a_cell_for_each_chunk_and_each_piece_of_prose(source):
    output = source.with_suffix(".ipynb")
    assert main(["translate", str(source), "-o", str(output)]) == 0
    notebook = nbformat.read(output, as_version=4)
    nbformat.validate(notebook)
    assert [cell.cell_type for cell in notebook.cells] == ["code", "markdown", "code", "markdown", "code"]
    assert [notebook.cells[1].source, notebook.cells[4].source] == ["# Title\n\nSome *prose*.", "display(x + 1)"]


def test_a_file_is_replaced_only_on_request_and_only_by_a_translation(source, capsys):
    output = source.with_suffix(".py")
    output.write_text("mine")
    assert main(["translate", str(source), "-o", str(output)]) == 1
    assert main(["translate", str(source.with_name("absent.R")), "-o", str(output), "--force"]) == 1
    assert main(["translate", str(source), "-o", str(source), "--force"]) == 1
    assert output.read_text() == "mine" and "--force" in capsys.readouterr().err
    assert main(["translate", str(source), "-o", str(output), "--force"]) == 0
    assert "x = 1" in output.read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a;b\n1;2\n", "separated by ';'"),
        (b"a;b\n1,5;2\n2,5;3\n", "separated by ';'"),
        (b'a,b\n1,"2\n3,4\n', "line 2 is never closed"),
        (b"Title\na,b,c\n1,2,3\n", "title"),
        (b"a,b\n\xe9,2\n", "UTF-8"),
        (b"", "empty"),
    ],
)
def test_a_table_that_r_would_garble_is_refused(content, cause, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(pf.PhyloformulaError, match=cause):
        r.read_csv(tmp_path / "table.csv")


def test_a_cached_fit_is_kept_beside_the_file_that_r_would_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fit.rds").write_text("R's own")
    source = """if (file.exists("fit.rds")) { fit <- readRDS("fit.rds") } else {
        fit <- brm(time ~ size, birds); saveRDS(fit, "fit.rds") }"""
    first, second = ({"birds": pf.datasets.load("birdextinct")} for _ in range(2))
    exec(pf.translate(source), first)
    exec(pf.translate(source), second)
    assert first["fit"].draws().equals(second["fit"].draws())
    assert (tmp_path / "fit.rds").read_text() == "R's own"


def test_a_matrix_is_labelled_by_its_row_names_as_in_brms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pf, "brm", pf.Model)
    (tmp_path / "A.csv").write_text(",1 a,2 b\n1 a,1,0.5\n2 b,0.5,1\n")
    source = """A <- as.matrix(read.csv("A.csv", row.names = 1))
        d <- data.frame(y = c(1, 2, 4, 3), sp = rownames(A))
        model <- brm(y ~ (1 | gr(sp, cov = A)), d, data2 = list(A = A))"""
    exec(pf.translate(source), variables := {})
    assert list(variables["A"].columns) == ["X1.a", "X2.b"]
    assert variables["model"].nobs == 4


def test_one_index_of_a_matrix_counts_cells_and_not_columns():
    source = """A <- vcv(read.tree(text = "((a:1,b:2):3,c:5);"))
        found <- c(A[2], A[5], length(A), A[A > 4.5])"""
    exec(pf.translate(source), variables := {})
    assert list(variables["found"]) == [3, 5, 9, 5, 5]


def test_redirected_output_is_utf8_whatever_the_code_page(tmp_path, monkeypatch):
    (tmp_path / "a.R").write_text("# Pagel's λ, after Müller\nx <- 1\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["translate", str(tmp_path / "a.R")]) == 0
    assert "λ, after Müller" in stream.buffer.getvalue().decode("utf-8")


def test_models_in_chunks_that_do_not_run_are_counted_and_can_be_included(tmp_path, capsys):
    chunk = "```{r}\n#| eval: false\nfit <- brm(y ~ 1, d)\n# brm(y ~ 2, d)\n```\n"
    (path := tmp_path / "a.qmd").write_text("```{r}\nd <- data.frame(y = 1:3)\n```\n" + chunk * 2)
    main(["translate", str(path)])
    printed = capsys.readouterr()
    assert "2 models are in chunks with eval = FALSE (lines 6, 11)" in printed.err
    assert "2 models" in printed.out and "pf.brm" not in printed.out
    main(["translate", str(path), "--all-chunks"])
    assert capsys.readouterr().out == pf.translate(path, all_chunks=True)
    assert pf.translate(path, all_chunks=True).count("\nfit = pf.brm") == 2


@pytest.fixture
def project(tmp_path):
    files = {
        "study.Rproj": "",
        "R/setup.R": 'source(here::here("R", "double.R"))\nx <- 3  # three\nmystery()\nsource("R/setup.R")\nx <- 4',
        "R/double.R": "double <- function(x) 2 * x",
        "both.R": "x <- 1",
        "R/both.R": "x <- 2",
    }
    (tmp_path / "R").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_local_files_are_included_and_count_as_the_line_that_reads_them(project):
    (script := project / "R" / "a.Rmd").write_text(
        "One\n```{r}\nsource('R/setup.R'); y <- x + 1\n```\nTwo\n```{r}\nunknown()\n```\n"
    )
    assert [outcome.line for outcome in read_source(script).left_out] == [3, 3, 7]
    text = pf.translate(script)
    assert text.index("# One") < text.index("def double") < text.index("# three") < text.index("# Two")
    exec(text, variables := {})
    assert variables["y"] == 5


def test_a_file_that_could_be_either_of_two_is_not_guessed_at(project):
    (script := project / "R" / "a.R").write_text("source('both.R')\ny <- x")
    assert [outcome.line for outcome in read_source(script).left_out] == [1, 2]
