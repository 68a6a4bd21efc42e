"""Tree files as people have them. Each form is one that ape or DendroPy reads, or that the NEXUS standard describes."""

import bz2
import gzip
import io
import lzma
import random
import struct
import zipfile
from pathlib import Path

import pytest

import phyloformula as pf
from phyloformula import limits

INPUTS = Path(__file__).parent / "inputs"
TREE, NUMBERED = "((a:1,b:2):1,c:3);", "((1:1,2:2):1,3:3);"
TRANSLATED = f"begin trees;\ntranslate\n1 a,\n2 b,\n3 c\n;\ntree t = {NUMBERED}\nend;\n"


def taxa(labels, title=None):
    return f"begin taxa; {f'title {title};' if title else ''} dimensions ntax=3; taxlabels {labels}; end;\n"


def trees(commands=""):
    return f"begin trees; {commands} tree t = {NUMBERED} end;\n"


def matrix(rows, form=""):
    return f"begin data; dimensions ntax=3 nchar=4; format {form}; matrix\n{rows}\n; end;\n"


FORMS = {
    "text before the header": f"(c) Written by a program; it's free\n#NEXUS\n{TRANSLATED}",
    "no-break spaces": f"#NEXUS\n{taxa('a b c')}{trees()}".replace(" ", "\xa0"),
    "no header": TRANSLATED,
    "text between blocks": f"#NEXUS\n{taxa('a b c')}and now the trees\n{trees()}",
    "a block in a comment": f"#NEXUS\n[{trees()}]{TRANSLATED}",
    "an open quote in another block": f"#NEXUS\nbegin notes; text the 'tree; end;\n{TRANSLATED}[it's]",
    "open comments outside blocks": f"#NEXUS\n[a [b]\n{TRANSLATED}[ unfinished",
    "no end": f"#NEXUS\n{taxa('a b c').removesuffix('end;\n')}{trees().removesuffix('end;\n')}",
    "first of two taxa blocks": f"#NEXUS\n{taxa('a b c', 'T1')}{taxa('c b a', 'T2')}{trees('link taxa = t1;')}",
    "Mesquite's link": f"#NEXUS\n{taxa('a b c', 'My_taxa')}{taxa('c b a', 'T')}{trees("LINK Taxa = 'My taxa';")}",
    "two taxa blocks and a table": f"#NEXUS\n{taxa('c b a', 'T1')}{taxa('b a c', 'T2')}{TRANSLATED}",
    "taxa before their characters": f"#NEXUS\n{taxa('a b c')}{matrix('c ACGT\nb ACGT\na ACGT')}{trees()}",
    "taxa with commas": f"#NEXUS\n{taxa('a, b, c')}{trees()}",
    "a data block": f"#NEXUS\n{matrix("[ruler]\n'a' A{CG}(G T)T\nb AC GT\nc ACGT")}{trees()}",
    "interleaved data": f"#NEXUS\n{matrix('a AC\nb AC\nc AC\n\na GT\nb GT\nc GT', 'interleave')}{trees()}",
    "data over several lines": f"#NEXUS\n{matrix('a\nAC\nGT\nb\nAC\nGT\nc\nAC\nGT')}{trees()}",
    "continuous data": f"#NEXUS\n{matrix('a 1.5 2 3 4\nb 1 2 3 44 c 1 2 3 4', 'datatype=continuous')}{trees()}",
    "a table without commas": f"#NEXUS\n{TRANSLATED.replace(',\n', '\n')}",
    "a table that lacks a taxon": f"#NEXUS\n{taxa('a b c')}{trees('translate 1 a, 2 b;')}",
    "a table of taxon numbers": f"#NEXUS\n{taxa('c b a')}{trees('translate 1 3, 2 2, 3 1;')}",
    "keys in another case": "#NEXUS begin trees; translate x a, y b, z c; tree t = ((X:1,Y:2):1,Z:3); end;",
    "keys with zeros": f"#NEXUS\n{TRANSLATED.replace('((1', '((01')}",
    "a name with parentheses": f"#NEXUS begin trees; tree rep(1) = {TREE} end;",
    "PHYLIP's counts": f" 3 1\n{TREE}\n",
    "a title and a name": f"# My trees, dated\n\ntree1 = {TREE}\n",
    "a name as ape writes it": f"tree1{TREE}\n",
    "in quotes": f'"{TREE}"\n',
    "a DOS end": f"{TREE}\r\n\x1a",
    "padding": f"{TREE}\n\0\0",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_tree(form, newline):
    assert pf.read_tree(FORMS[form].replace("\n", newline)).to_newick() == TREE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"#NEXUS\n{taxa('a b c', 'T1')}{taxa('c b a', 'T2')}{trees()}", "LINK TAXA"),
        (f"#NEXUS\n{taxa('a b c', 'T1')}{trees('link taxa = T2;')}", "no block has that TITLE"),
        (f"#NEXUS\n{taxa('A a B b C c')}{trees()}", "NTAX"),
        (f"#NEXUS\n{matrix('A a ACGT\nB b ACGT\nC c ACGT')}{trees()}", "NTAX"),
        (f"#NEXUS\n{taxa('x y z')}{trees('translate 1 a, 2 b;')}", "number '3'"),
        (f"#NEXUS\n{trees('translate 1 a\n2 b, 3 c;')}", "TRANSLATE"),
        ("x:1,\n(a:1,b:1);", "not Newick"),
        ("x:1,y:1):1\n(a:1,b:1);", "not Newick"),
    ],
)
def test_tips_are_not_guessed(text, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.read_tree(text)


def test_files_joined_end_to_end_keep_their_own_taxa():
    sample = pf.read_trees("".join(f"#NEXUS\n{taxa(labels)}{trees()}" for labels in ("a b c", "\nC c\nB b\nA a\n")))
    assert [tree.tip_labels for tree in sample] == [["a", "b", "c"], ["C c", "B b", "A a"]]


def test_a_line_may_be_wrapped_anywhere():
    text = "[&U] (('Homo sapiens':1.25e-1,Pan_paniscus[&r=1]:20)0.95:1,'O''Brien x':3);"
    for position in range(5, len(text)):
        for newline in ("\n", "\r\n"):
            wrapped = text[:position] + newline + text[position:]
            assert pf.read_tree(wrapped).to_newick() == pf.read_tree(text).to_newick()
    table = "translate 1 Homo_sap\niens, 2 'Pan pan\niscus', 3 c;"
    assert pf.read_tree(f"#NEXUS\n{trees(table)}").tip_labels == ["Homo_sapiens", "Pan paniscus", "c"]


def test_any_byte_may_stand_in_a_comment():
    text = f"#NEXUS\n[Müller]{taxa('a [é] b c')}{TRANSLATED.replace('1 a', '1 a [ü]').replace('2:2', '2[é]:2')}"
    assert pf.read_tree(text.encode("latin-1")).to_newick() == TREE


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


PACKED = {
    "gzip": gzip.compress(TREE.encode()),
    "bzip2": bz2.compress(TREE.encode()),
    "xz": lzma.compress(TREE.encode()),
    "one file": zipped({"my tree.txt": TREE, "__MACOSX/._my tree.txt": b"\0\5", "folder/": ""}),
    "BirdTree's": zipped({"job/config.yaml": "name: (x)", "job/output.nex": f"#NEXUS\n{TRANSLATED}"}),
    "gzip in a zip": zipped({"README": "(x)", "a.TRE.gz": gzip.compress(TREE.encode())}),
}


@pytest.mark.parametrize("kind", PACKED)
def test_packed_files_are_unpacked(kind, tmp_path):
    (path := tmp_path / "tree").write_bytes(PACKED[kind])
    assert pf.read_tree(path).to_newick() == pf.read_tree(io.BytesIO(PACKED[kind])).to_newick() == TREE


def test_single_trees_in_a_zip_are_a_sample_but_a_consensus_does_not_join_one():
    sample = pf.read_trees(zipped({f"t{number}.nwk": f"(a:{number},b:1);" for number in (10, 2, 1)}), burnin=1)
    assert [tree.length[1] for tree in sample] == [2, 10]
    both = zipped({"mcc.tre": TREE, "run.trees": TREE * 3})
    with pytest.raises(pf.PhyloformulaError, match=r"'mcc.tre', 'run.trees'.*member='mcc.tre'"):
        pf.read_trees(both)
    assert (pf.read_tree(both, "mcc.tre").to_newick(), len(pf.read_trees(both, member="run.trees"))) == (TREE, 3)


@pytest.mark.parametrize("kind", ["gzip", "one file"])
def test_the_limit_holds_for_what_is_unpacked(kind, monkeypatch):
    content = gzip.compress(TREE.encode() * 100) if kind == "gzip" else zipped({"a": TREE * 100})
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with pytest.raises(pf.PhyloformulaError, match="when unpacked"):
        pf.read_trees(content)


@pytest.mark.parametrize(
    ("file", "member", "count"),
    [
        ("tree.rds", None, 1),
        ("ascii.rds", None, 1),
        ("sample.rds", None, 2),
        ("list.rds", None, 2),
        ("study.rda", None, 1),
        ("study.rda", "study$phy", 1),
        ("both.RData", "tree", 1),
        ("both.RData", "sample", 2),
    ],
)
def test_r_data_files(file, member, count):
    sample = pf.read_trees(INPUTS / file, member=member)
    assert len(sample) == count and "0.9" in sample[0].labels and sample[0].length[0] == 0.5
    for tree, expected in zip(sample, [TREE, "((c:1,b:2):1,a:3);"], strict=False):
        assert pf.vcv(tree).to_pandas(list("abc")).equals(pf.vcv(expected).to_pandas(list("abc")))


@pytest.mark.parametrize(
    ("source", "member", "message"),
    [
        (INPUTS / "table.rds", None, "no tree in"),
        (INPUTS / "damaged.rds", None, "is damaged"),
        (INPUTS / "sample.rds", None, "2 trees"),
        (INPUTS / "both.RData", None, "member='tree'"),
        (INPUTS / "both.RData", "tre", "Did you mean 'tree'"),
        (zipped({}), None, "no tree in"),
        (zipped({"a.txt": TREE, "b.txt": TREE}), None, "member='a.txt'"),
        (TREE, "a", "Remove it"),
    ],
)
def test_what_cannot_be_read_is_named(source, member, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.read_tree(source, member)


def test_damaged_files_of_every_form_raise_only_our_error():
    rng, outcomes = random.Random(0), set()
    files = [*(text.encode() for text in FORMS.values()), *PACKED.values(), (INPUTS / "list.rds").read_bytes()]
    for _ in range(2000):
        content = rng.choice(files)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content = (
                content[:at] + bytes([rng.choice(b"(),:;[]{}'\" \n=01\0\xfc")]) + content[at + rng.randint(0, 1) :]
            )
        try:
            outcomes.add(all(len(tree) > 0 for tree in pf.read_trees(content)))
        except pf.PhyloformulaError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_labels_that_r_saved_in_a_windows_code_page():
    def string(text, flag):
        return struct.pack(">2i", flag << 12 | 9, len(text)) + text

    content = (INPUTS / "list.rds").read_bytes().replace(b"\0\0\0\5UTF-8", b"\0\0\0\6CP1250")
    content = content.replace(string(b"a", 64), string("čáp".encode("cp1250"), 0))
    assert sorted(pf.read_trees(content)[0].tip_labels) == ["b", "c", "čáp"]
