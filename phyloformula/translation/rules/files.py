"""Reading and writing files, and setting up the session."""

import re
from dataclasses import replace

from phyloformula.rlang.nodes import Call, Node, Text, is_call
from phyloformula.translation.effects import FOLDER, MODEL_OPTIONS, OPTIONS, files_in, nodes_in
from phyloformula.translation.expressions import Translator, apply, bind_to, named_only, refusal, rule, word
from phyloformula.translation.python import Value, frame, invoke, literal, mapping, quote
from phyloformula.translation.r.excel import read_excel
from phyloformula.translation.r.fits import fit_file
from phyloformula.translation.r.registry import COUNTERPARTS
from phyloformula.translation.r.tables import read_table, read_tibble

NOTHING = Value("", "nothing")
READR = {
    "read_csv": {},
    "read_csv2": {"delim": ";", "dec": ","},
    "read_tsv": {"delim": "\t"},
    "read_delim": {"trim_ws": False},
}
COLUMN_TYPES = {
    **{"col_character": "c", "col_double": "d", "col_integer": "i", "col_number": "n", "col_logical": "l"},
    **{"col_factor": "f", "col_guess": "?", "col_skip": "_"},
}
SILENT = ("show_col_types", "progress", "guess_max", "lazy", "escape_double")


def path_of(translate: Translator, node: Node) -> Value:
    """Translate the name of a file that is read, which an untranslated line may have written or moved away from."""
    path = translate.data(node)
    written = files_in(node) | (files_in(Text(path.constant)) if isinstance(path.constant, str) else set())
    is_absolute = isinstance(path.constant, str) and re.match(r"[/~]|\w+:", path.constant)
    for name in (*written, *([] if is_absolute else [FOLDER])):
        translate.session.depend_on(name)
    return path


def file_key(path: Value) -> str:
    return path.constant if isinstance(path.constant, str) else path.code


def _is_fit_file(translate: Translator, path: Value) -> bool:
    return file_key(path) in translate.session.saved_fits


def fit_path(path: Value) -> str:
    return literal(fit_file(path.constant)).code if path.code.startswith('"') else invoke("r.fit_file", path)


@rule("read.table read.csv read.csv2 read.delim read.delim2")
def _read_table(translate: Translator, node: Call) -> Value:
    (file,), named = bind_to(read_table, node)
    translate.session.depend_on(OPTIONS)
    return apply(
        COUNTERPARTS[node.name],
        [path_of(translate, file)],
        {key: translate.data(value) for key, value in named.items()},
    )


@rule(" ".join(READR))
def _read_tibble(translate: Translator, node: Call) -> Value:
    kept = [argument for argument in node.arguments if argument.name not in SILENT]
    (file,), named = bind_to(read_tibble, replace(node, arguments=tuple(kept)))
    if ("delim" in named) != (node.name == "read_delim"):
        raise refusal(f"{node.name}() is only translated with its options named, and read_delim() with `delim`.")
    options = {key: literal(value) for key, value in READR[node.name].items()}  # type: ignore[attr-defined]
    if "col_types" in named:
        options["col_types"] = _column_types(translate, named.pop("col_types"))
    options |= {key: translate.data(value) for key, value in named.items()}
    return replace(frame(invoke("r.read_tibble", path_of(translate, file), **options)), content="tibble")


def _column_types(translate: Translator, node: Node) -> Value:
    """Translate `cols(x = col_double())` into readr's one-letter form, by name."""
    if not (isinstance(node, Call) and node.name in ("cols", "cols_only", "list")):
        return translate.data(node)
    letters = {".default": "_"} if node.name == "cols_only" else {}
    for name, kind in named_only(node, node.arguments).items():
        is_known = isinstance(kind, Call) and not kind.arguments and kind.name in COLUMN_TYPES
        letters[name] = COLUMN_TYPES[kind.name] if is_known else word(kind)  # type: ignore[attr-defined]
    return Value(mapping({name: quote(letter) for name, letter in letters.items()}))


@rule("read_excel read_xlsx read_xls")
def _read_excel(translate: Translator, node: Call) -> Value:
    kept = tuple(argument for argument in node.arguments if argument.name != "progress")
    (file,), named = bind_to(read_excel, replace(node, arguments=kept))
    options = {key: translate.data(value) for key, value in named.items()}
    return replace(frame(invoke("r.read_excel", path_of(translate, file), **options)), content="tibble")


@rule("read.tree read.newick")
def _read_tree(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["file", "text"])
    if len(arguments) != 1:
        raise refusal(f"{node.name}() needs either a file or a text.")
    if "text" in arguments:
        return Value(invoke("pf.read_tree", translate.data(arguments["text"])), "tree")
    return Value(invoke("r.read_tree", path_of(translate, arguments["file"])))


@rule("read.nexus readRDS read_rds")
def _read_object(translate: Translator, node: Call) -> Value:
    path = path_of(translate, node.bind(["file"], required=1)[0]["file"])
    if _is_fit_file(translate, path):
        return Value(invoke("pf.load", fit_path(path)), "fit")
    return apply(COUNTERPARTS[node.name], [path])


@rule("saveRDS write_rds")
def _save(translate: Translator, node: Call) -> Value:
    kept = tuple(argument for argument in node.arguments if argument.name != "compress")
    arguments, _ = replace(node, arguments=kept).bind(["object" if node.name == "saveRDS" else "x", "file"], required=2)
    path = translate.data(arguments.pop("file"))
    fit = translate(*arguments.values())
    if fit.shape != "fit":
        raise refusal(f"{node.name}() is only translated for a fit.")
    translate.session.depend_on(FOLDER)
    translate.session.saved_fits.add(file_key(path))
    return Value(invoke(f"{fit.at()}.save", fit_path(path)), "nothing")


@rule("write.csv write_csv")
def _write(translate: Translator, node: Call) -> Value:
    translate.session.depend_on(FOLDER)
    positional, named = bind_to(COUNTERPARTS["write.csv"].function, node)
    options = {key: translate.data(value) for key, value in named.items()}
    options |= {"row_names": literal(False)} if node.name == "write_csv" else {}
    return Value(invoke("r.write_csv", *map(translate.data, positional), **options), "nothing")


@rule("load")
def _load(translate: Translator, node: Call) -> Value:
    path = path_of(translate, node.bind(["file", "...", "verbose"], required=1)[0]["file"])
    if (
        translate.session.depth
        or translate.locals
        or len([argument for argument in node.arguments if argument.name != "verbose"]) > 1
    ):
        raise refusal("load() is only translated at the top of a script, with a file alone.")
    session = translate.session
    name = session.names.fresh("workspace")
    if not session.needs:
        session.workspaces.append(name)
    return Value(f"{name} = {invoke('r.load', path)}", "nothing")


@rule("here")
def _here(translate: Translator, node: Call) -> Value:
    return Value(invoke("r.here", *map(translate.data, node.bind(["..."])[1])), "scalar", "text")


@rule("setwd")
def _set_folder(translate: Translator, node: Call) -> Value:
    return Value(invoke("r.setwd", path_of(translate, node.bind(["dir"], required=1)[0]["dir"])), "nothing")


@rule("file.exists dir.exists")
def _exists(translate: Translator, node: Call) -> Value:
    path = path_of(translate, node.bind(["paths"], required=1)[0]["paths"])
    is_fit = _is_fit_file(translate, path)
    return Value(invoke("r.file_exists", fit_path(path) if is_fit else path), "scalar", "certain")


@rule("dir.create")
def _make_folder(translate: Translator, node: Call) -> Value:
    path = path_of(translate, node.bind(["path", "showWarnings", "recursive"], required=1)[0]["path"])
    return Value(invoke("os.makedirs", invoke("os.path.expanduser", path), exist_ok=True), "nothing")


@rule("getwd")
def _folder(translate: Translator, node: Call) -> Value:
    translate.session.depend_on(FOLDER)
    return Value("os.getcwd()", "scalar", "text")


@rule("getActiveDocumentContext getSourceEditorContext")
def _document(translate: Translator, node: Call) -> Value:
    """RStudio's path of the open script. A notebook has no `__file__`, but runs in its own folder."""
    return Value('{"path": os.path.abspath(globals().get("__file__", "notebook"))}', "list")


@rule("detectCores")
def _cores(translate: Translator, node: Call) -> Value:
    return Value("os.cpu_count()", "scalar", "number")


@rule("library require p_load")
def _library(translate: Translator, node: Call) -> Value:
    given = [value for name, value in node.arguments if name in (None, "package", "char")]
    names = [part.text.strip('"') for value in given for part in nodes_in(value) if not isinstance(part, Call)]
    translate.session.packages += [name for name in names if name not in translate.session.packages]
    return NOTHING


@rule("options rstan_options")
def _options(translate: Translator, node: Call) -> Value:
    for name, value in node.arguments:
        if name in (None, *MODEL_OPTIONS, "brms.algorithm") and (name, value.text[:1]) != ("stringsAsFactors", "F"):
            raise refusal(f"The option {name or value.text[:40]} changes R's results, and has no counterpart here.")
    return NOTHING


@rule("set.seed")
def _seed(translate: Translator, node: Call) -> Value:
    """Record the seed for every later fit, since brms draws its own from R's generator."""
    seed = translate.data(node.bind(["seed"], required=1)[0]["seed"])
    if not isinstance(seed.constant, float) or not 0 <= seed.constant < 2**31:
        raise refusal("set.seed() is only translated for a number from 0.")
    translate.session.seed = literal(int(seed.constant))
    return NOTHING


@rule("rm remove")
def _remove(translate: Translator, node: Call) -> Value:
    """Forget the variables, so that a later use of such a name means a column or a loaded variable."""
    variables = translate.session.variables
    is_everything = [name for name, _ in node.arguments] == ["list"] and is_call(node.operands[0], "ls")
    if translate.session.depth or (is_everything and "pattern" in node.text):
        raise refusal("This use of rm() is not translated.")
    for name in [key for key in variables if key[:1] != "\0"] if is_everything else map(word, node.bind(["..."])[1]):
        variables.pop(name, None)
        translate.session.functions.pop(name, None)
    return NOTHING


@rule("gc graphics.off memory.limit set_cmdstan_path")
def _tidy_up(translate: Translator, node: Call) -> Value:
    return NOTHING
