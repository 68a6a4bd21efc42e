"""Taking parts of things, and replacing them."""

from dataclasses import replace

from phyloformula.errors import listing
from phyloformula.rlang.nodes import Call, Name, Node
from phyloformula.translation.expressions import Translator, call_of, refusal, rule, word
from phyloformula.translation.python import SEALED, Value, code_to_store, frame, invoke, literal
from phyloformula.translation.r.phylo import READABLE_TREE_PARTS
from phyloformula.translation.r.registry import COUNTERPARTS

TREE_PARTS = {"tip.label": ("tip_label", "text"), "edge.length": ("edge_length", "number")}
BLANK = Value("...")


def _holder(translate: Translator, node: Node) -> Value:
    """Translate what stands before `$`. A column has no elements, so it is a variable even inside `mutate`."""
    if isinstance(node, Name) and node.name in (".data", ".env") and translate.mask is not None:
        if node.name == ".env":
            raise refusal(".env is not translated.")
        return translate.mask.data
    is_masked = isinstance(node, Name) and node.name not in translate.locals
    with translate.scope(None if is_masked else translate.mask):
        return translate.data(node)


def _key(translate: Translator, node: Call) -> Value:
    if len(node.operands) != 2:
        raise refusal(f"{node.name} takes one index here.")
    if node.name == "$":
        return literal(word(node.operands[1]))
    with translate.scope(None if node.operands[0] == Name(".data") else translate.mask):
        return translate.data(node.operands[1])


def _tree_part(holder: Value, key: Value) -> tuple[str, str] | None:
    if holder.shape == "tree" and key.constant not in TREE_PARTS:
        raise refusal(f"Only tip.label and edge.length of a tree are translated, not {key}.")
    return TREE_PARTS.get(key.constant) if holder.shape in ("tree", "unknown") else None


@rule("$ [[")
def _element(translate: Translator, node: Call) -> Value:
    key, source = _key(translate, node), node.operands[0]
    if isinstance(source, Call) and source.name == "treedata" and key.constant == "phy":
        given, _ = source.bind(["phy", "data", "sort", "warnings"], required=2)
        return Value(invoke("r.shared_tree", translate.data(given["phy"]), translate.data(given["data"])), "tree")
    holder = _holder(translate, source) if node.name == "$" or source == Name(".data") else translate.data(source)
    if holder.content in SEALED:
        return Value(invoke("r.element", holder, key), holder.content)
    if holder.shape == "tree" and key.constant not in TREE_PARTS and node.name == "$":
        if not any(name.startswith(key.constant) for name in READABLE_TREE_PARTS) or key.constant == "edge":
            raise refusal(f"Only {listing(READABLE_TREE_PARTS)} of a tree are translated, not {key}.")
        return Value(invoke("r.dollar", holder, key), "vector")
    if part := _tree_part(holder, key):
        return Value(invoke(f"r.{part[0]}", holder), "vector", part[1])
    if key.content == "text" and key.shape == "scalar" and holder.shape in ("frame", "list", "unknown"):
        # R completes a name after `$`, except in a tibble. Whether it must shows only when the script runs.
        is_table = holder.shape == "frame"
        is_whole = node.name != "$" or (
            is_table
            and (holder.content == "tibble" or source == Name(".data") or key.constant in translate.session.columns)
        )
        code = f"{holder.at()}[{key}]" if is_whole else invoke("r.dollar", holder, key)
        return Value(code, "vector", rows=holder.rows) if is_table else Value(code)
    return Value(invoke("r.element", holder, key), "vector" if holder.shape == "frame" else "unknown")


def _indices(translate: Translator, node: Call) -> tuple[list[Value], dict[str, Value]]:
    arguments, indices = replace(node, arguments=node.arguments[1:]).bind(["...", "drop"])
    if not 1 <= len(indices) <= 2:
        raise refusal("Only one or two indices are translated.")
    options = {name: translate.data(value) for name, value in arguments.items()}
    return [translate.data(index) if index.text else BLANK for index in indices], options


@rule("[")
def _take(translate: Translator, node: Call) -> Value:
    indices, options = _indices(translate, node)
    holder = translate.data(node.operands[0])
    if holder.shape == "matrix" and len(indices) == 1:  # one index runs down the columns, cell by cell
        holder, indices = (
            call_of("as.vector", holder),
            [call_of("as.vector", index) if index.shape == "unknown" else index for index in indices],
        )
    # A tibble stays a table when one column is taken from it.
    options = {"drop": literal(False), **options} if holder.content == "tibble" and len(indices) == 2 else options
    code = invoke("r.take", holder, *indices, **options)
    if holder.shape in ("vector", "scalar"):
        return Value(code, "vector", "logical" if holder.is_logical else holder.content)
    if holder.shape != "frame":
        return Value(code, "list" if holder.shape == "list" else "unknown", groups=holder.groups)
    rows, columns = indices if len(indices) == 2 else (BLANK, *indices)
    if columns is BLANK and rows is not BLANK:
        is_mask = rows.content == "certain" and rows.rows is not None and rows.rows is holder.rows
        code = f"{holder.at()}[{rows}]" if is_mask else invoke("r.rows", holder, rows)
    keeps = "drop" in options and options["drop"].constant is False
    if (
        len(indices) == 1
        or columns is BLANK
        or keeps
        or len(columns.constant if isinstance(columns.constant, list) else ()) > 1
    ):
        return replace(frame(code, holder.groups), content=holder.content)
    if columns.shape == "vector" and holder.shape == "frame":
        return Value(code, content="table", groups=holder.groups)  # or one column, if just one is chosen
    return Value(
        code, "vector" if columns.content == "text" and columns.shape == "scalar" else "unknown", groups=holder.groups
    )


def column_assignment(translate: Translator, target: Node, value: Value) -> str | None:
    """Return `d["x"] = value` for a target that is a column of a data frame held in a variable."""
    if not (isinstance(target, Call) and target.name in ("$", "[[") and target.operands):
        return None
    if not isinstance(target.operands[0], Name):
        return None
    key, holder = _key(translate, target), translate.data(target.operands[0])
    if (
        holder.shape != "frame"
        or (key.shape, key.content) != ("scalar", "text")
        or value.shape == "null"
        or translate.locals
    ):
        return None
    translate.session.columns.add(str(key.constant))
    fits = value.shape == "scalar" or (value.shape == "vector" and value.rows is not None and value.rows is holder.rows)
    return f"{holder}[{key}] = {value if fits else invoke('r.recycle', value, holder)}"


def replacement(translate: Translator, target: Call, value: Value) -> tuple[Node, Value]:
    """Turn `f(x) <- value` into a new value for `x`."""
    if not target.operands:
        raise refusal("This cannot be assigned to.")
    inner = target.operands[0]
    if target.name == "[":
        indices, _ = _indices(translate, target)
        if isinstance(inner, Call) and inner.name == "$" and len(indices) == 1:
            table, key = translate.data(inner.operands[0]), _key(translate, inner)
            if table.shape in ("frame", "list", "unknown") and key.constant not in TREE_PARTS:
                return inner.operands[0], _changed(table, invoke("r.replace_in", table, key, *indices, value))
        holder = translate.data(inner)
        if holder.shape == "matrix" and len(indices) == 1 and indices[0].shape != "unknown":
            raise refusal("Assigning to the cells of a matrix by one index is not translated.")
        changed = _changed(holder, invoke("r.replace", holder, *indices, value=value))
        may_grow = changed.shape == "frame" and len(indices) == 2 and indices[0] is not BLANK
        return inner, replace(changed, rows=object()) if may_grow and not indices[0].is_logical else changed
    holder = translate.data(inner)
    if value.groups:
        raise refusal("Keeping grouped data inside another object is not translated. Call ungroup() first.")
    if target.name in ("$", "[["):
        key = _key(translate, target)
        if part := _tree_part(holder, key):
            return inner, Value(invoke(f"r.set_{part[0]}", holder, value), "tree")
        return inner, _changed(holder, invoke("r.set_element", holder, key, code_to_store(value)))
    if target.name == "substr":
        bounds, _ = target.bind(["x", "start", "stop"], required=3)
        return inner, call_of(
            "substr<-", holder, value, translate.data(bounds["start"]), translate.data(bounds["stop"])
        )
    if f"{target.name}<-" not in COUNTERPARTS or len(target.operands) > 1:
        raise refusal(f"Assigning to {target.name}() is not translated.")
    if holder.groups and target.name in ("names", "colnames"):
        raise refusal("Renaming the columns of grouped data is not translated. Call ungroup() first.")
    return inner, call_of(f"{target.name}<-", holder, value)


def _changed(old: Value, code: str) -> Value:
    if old.shape in ("vector", "scalar", "null"):
        return Value(code, "vector" if old.shape != "null" else "unknown")
    return Value(code, old.shape, old.content if old.shape == "frame" else "unknown", old.rows, groups=old.groups)
