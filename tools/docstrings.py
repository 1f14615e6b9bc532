"""An export step: move the comments on parameters, results and fields into the docstring.

A notebook explains a parameter beside it, or on the lines above it. `help()` shows no comments.
"""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator

from fastcore.nbio import NbCell

Definition = ast.FunctionDef | ast.ClassDef
PRAGMA = re.compile(r"#(\|| ?(noqa|type:|fmt:))")
WIDTH = 100


def definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    """The functions, classes and methods that `help()` shows."""
    for node in body:
        if isinstance(node, Definition) and not re.match("_[^_]", node.name):
            yield node
            if isinstance(node, ast.ClassDef):
                yield from definitions(node.body)


def parts(node: Definition) -> Iterator[tuple[str, str, int, int]]:
    """What a comment can explain: its section, its name, and its first and last line."""
    if isinstance(node, ast.ClassDef):
        for field in node.body:
            if isinstance(field, ast.AnnAssign) and not ast.unparse(field).startswith("_"):
                yield "Attributes", ast.unparse(field.target), field.lineno, field.end_lineno
        return
    args = node.args
    positional = args.posonlyargs + args.args
    defaults = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
    defaults |= dict(zip(args.kwonlyargs, args.kw_defaults, strict=True))
    for arg in (*positional, args.vararg, *args.kwonlyargs, args.kwarg):
        if arg and arg.lineno > node.lineno:
            yield "Args", arg.arg, arg.lineno, (defaults.get(arg) or arg).end_lineno
    if node.returns:
        yield "Returns", "", node.returns.end_lineno, node.returns.end_lineno


class Cell:
    """The lines of a cell, from which comments are taken."""

    def __init__(self, source: str) -> None:
        self.lines = dict(enumerate(source.splitlines(), start=1))
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        comments = [token for token in tokens if token.type == tokenize.COMMENT]
        self.comments = {c.start[0]: c.string for c in comments if not PRAGMA.match(c.string)}

    def take(self, first: int, last: int) -> str:
        """Remove and return the comments directly above line `first` and at the end of `last`."""
        texts = []
        while self.lines.get(first - 1, "").strip() == self.comments.get(first - 1):
            first -= 1
            del self.lines[first]
            texts.insert(0, self.comments.pop(first))
        if last in self.comments:
            texts.append(self.comments.pop(last))
            self.lines[last] = self.lines[last].removesuffix(texts[-1]).rstrip()
        return " ".join(text.lstrip("# ") for text in texts)

    def document(self, node: Definition) -> None:
        """Add a section to the docstring for each kind of part that has comments."""
        sections: dict[str, list[str]] = {}
        indent = " " * node.body[0].col_offset
        for section, name, first, last in parts(node):
            if text := self.take(first, last):
                entry = f"{name}: {text}" if name else text
                wrapped = textwrap.wrap(entry, WIDTH - len(indent) - 8, break_on_hyphens=False)
                sections.setdefault(section, []).append("    " + "\n        ".join(wrapped))
        if sections:
            blocks = ["\n".join([f"{title}:", *entries]) for title, entries in sections.items()]
            added = textwrap.indent("\n\n".join(blocks).replace("\\", "\\\\"), indent)
            end = node.body[0].end_lineno
            text = self.lines[end].removesuffix('"""').rstrip()
            gap = "\n\n" if text else "\n"
            self.lines[end] = f'{text}{gap}{added}\n{indent}"""'


def add_help(cell: NbCell) -> None:
    """Rewrite one exported cell. A definition without a docstring keeps its comments."""
    if cell.cell_type == "code" and {"export", "exporti"} & cell.directives_.keys():
        edited = Cell(cell.source)
        for node in definitions(ast.parse(cell.source).body):
            if ast.get_docstring(node):
                edited.document(node)
        cell.source = "\n".join(edited.lines.values())
