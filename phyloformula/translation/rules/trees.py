"""The functions on trees whose arguments decide whether they have a counterpart."""

from phyloformula.rlang.nodes import Call, Text
from phyloformula.translation.expressions import Translator, refusal, rule
from phyloformula.translation.python import Value, invoke
from phyloformula.translation.r.registry import COUNTERPARTS

HEIGHTS = ("nodeHeights", "node.depth.edgelength")


@rule("vcv vcv.phylo")
def _vcv(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["phy", "model", "corr"], required=1)
    if arguments.pop("model", Text("Brownian")) != Text("Brownian"):
        raise refusal('vcv() is only translated for model = "Brownian".')
    tree = translate.data(arguments.pop("phy"))
    return Value(
        invoke("pf.vcv", tree, **{name: translate.data(value) for name, value in arguments.items()}), "matrix", "vcv"
    )


@rule("max")
def _max(translate: Translator, node: Call) -> Value:
    inner = node.operands[0] if len(node.operands) == 1 else None
    if isinstance(inner, Call) and inner.name in HEIGHTS and len(inner.operands) == 1:
        return Value(invoke("r.height", translate.data(inner.operands[0])), "scalar", "number")
    return translate.counterpart(COUNTERPARTS["max"], node)


@rule("force.ultrametric")
def _force_ultrametric(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["tree", "method", "...", "message"], required=1)
    if arguments.get("method") != Text("extend"):
        raise refusal('force.ultrametric() is only translated for method = "extend".')
    return Value(invoke("r.extend_tips", translate.data(arguments["tree"])), "tree")
