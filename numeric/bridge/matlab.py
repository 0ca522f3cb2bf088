"""The operations as a MATLAB function, which also runs in Octave and needs no toolbox.

Dimensions 1 and 2 are a matrix's rows and columns. The index of a sum that is under way runs along
dimension 3, that of a sum inside it along dimension 4, and so on.
"""

import re
from functools import cache
from importlib import resources
from typing import Any

from postselect.numeric.bridge import python
from postselect.numeric.bridge.export import portable_name
from postselect.numeric.bridge.operations import (
    ATOM,
    Operation,
    Program,
    Source,
    Value,
    call,
    source,
    variable_names,
    written,
)
from postselect.symbolic.errors import DerivationError, InputError

# An operation that is in no table is a call of the helper of its name.
_TEMPLATES = {
    "logical_or": ("{0:1} | {1:2}", 1),
    "logical_and": ("{0:2} & {1:3}", 2),
    "equal": ("{0:4} == {1:4}", 3),
    "not_equal": ("{0:4} ~= {1:4}", 3),
    "less": ("{0:4} < {1:4}", 3),
    "less_equal": ("{0:4} <= {1:4}", 3),
    "greater": ("{0:4} > {1:4}", 3),
    "greater_equal": ("{0:4} >= {1:4}", 3),
    "add": ("{0:4} + {1:5}", 4),
    "subtract": ("{0:4} - {1:5}", 4),
    "multiply": ("{0:5} .* {1:7}", 5),
    "scale": ("{0:5} .* {1:7}", 5),
    "divide": ("{0:5} ./ {1:7}", 5),
    "dot": ("{0:5} * {1:7}", 5),
    "weighted_dot": ("{0:5} * ({1:5} .* {2:7})", 5),
    "negative": ("-{0:7}", 6),
    "logical_not": ("~{0:7}", 6),
    "power": ("{0:8} .^ {1:8}", 7),
    "transpose": ("{0:9}.'", 7),
    "floor_divide": ("floor({0:5} ./ {1:7})", ATOM),
    "pi": ("pi", ATOM),
    "imaginary_unit": ("1i", ATOM),
    "strict": ("true", ATOM),
    "phase": ("exp(1i .* imag({0}))", ATOM),
    "add_up": ("sum({0}, 1)", ATOM),
    "diagonal_of_product": ("sum({0:5} .* {1:9}.', 2)", ATOM),
    # Octave's own kind of identity matrix does not broadcast.
    "identity": ("full(eye({0}))", ATOM),
    "vec": ("reshape({0}, [], 1)", ATOM),
    "length": ("numel({2})", ATOM),
    "size": ("as_size({0}, {1})", ATOM),
    "iv": ("pointwise(@besseli, {0}, {1})", ATOM),
    "jv": ("pointwise(@besselj, {0}, {1})", ATOM),
    "kv": ("pointwise(@besselk, {0}, {1})", ATOM),
    "yv": ("pointwise(@bessely, {0}, {1})", ATOM),
    "expi": ("-real(expint(-real_only({0})))", 6),
}
_BUILT_IN = """exp log sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh erf erfc
erfinv erfcinv gamma floor ceil sign real imag angle conj mod sqrt log1p expm1 zeros ones"""
_RENAMED = {
    **{name: name for name in _BUILT_IN.split()},
    "absolute": "abs",
    "solve": "checked_solve",
    "pseudo_inverse": "pinv",
    "indicator": "double",
    "diagonal": "diag",
    "unvec": "reshape",
    "kronecker": "kron",
    "matrix_exponential": "expm",
    "gammaln": "log_gamma",
    "beta": "beta_function",
    "special.log_ndtr": "normal_logcdf",
    "np.logaddexp": "logaddexp",
}
_UNCHANGED = {"number", "float", "flat", "only_entry", "result"}
# These take one matrix at a time, so inside a sum they run in a loop.
_BY_PAGE = {"dot", "transpose", "diagonal", "diagonal_of_product", "solve", "slogdet", "matrix"}
_BY_PAGE |= {"blocks", "vec", "unvec", "kronecker", "khatri_rao", "pseudo_inverse"}
_BY_PAGE |= {"weighted_dot", "matrix_exponential", "matrix_power"}
_KEYWORDS = """break case catch classdef continue do else elseif end endfor endfunction endif
endswitch endwhile for function global if otherwise parfor persistent return spmd switch try until
while varargin varargout nargin nargout narginchk size prod Inf NaN"""
_WORD = r"[A-Za-z]\w*"


@cache
def _helpers() -> dict[str, str]:
    """The source of each function in the .m files beside this one. Blank lines part them."""
    folder = resources.files(__package__)
    text = "\n".join((folder / f"{name}.m").read_text() for name in ("kernels", "special"))
    found = (re.match(r"function (?:[^=\n]*= )?(\w+)", part) for part in text.split("\n\n"))
    return {match[1]: match.string.rstrip() for match in found if match}


@cache
def _taken() -> set[str]:
    templates = " ".join(re.sub(r"@\w+", "", template) for template, _ in _TEMPLATES.values())
    bessel = (f"bessel{kind}" for kind in "ijky")
    return {
        *re.findall(rf"\b{_WORD}", f"{templates} {_KEYWORDS}"),
        *_RENAMED.values(),
        *_helpers(),
        *bessel,
    }


def _is_free(name: str) -> bool:
    is_own = re.fullmatch(r"(out|page)\d*", name)
    return python.is_free_name(name) and name not in _taken() and not is_own and len(name) < 64


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return "'{}'".format(re.sub(r"[^ -~]", "?", value).replace("'", "''"))
    return repr(value).replace("inf", "Inf").replace("nan", "NaN")


class _Printer:
    def __init__(self, program: Program) -> None:
        self._functions = program.functions
        # For each operation, the dimensions past the second along which it varies.
        self._varies: dict[Any, frozenset[int]] = {}
        for op in program.operations:
            found = frozenset().union(*map(self._dimensions, op.args))
            if op.name == "span":
                found |= {_dimension(op)}
            elif op.name.endswith("_over") or op.name == "table":
                found -= {_dimension(k) for k in op.args[1 : 3 if op.name == "table" else 2]}
            self._varies[op] = found

    def _dimensions(self, value: Any) -> frozenset[int]:
        return self._varies[value] if isinstance(value, Operation) else frozenset()

    def spell(self, op: Operation, args: list[Source]) -> Source:
        if op.name not in _BY_PAGE or not self._varies[op]:
            return self._plain(op, args)
        given = [k for k, arg in enumerate(_needed(op)) if self._dimensions(arg)]
        inner = [source(f"page{k}") if k in given else arg for k, arg in enumerate(args)]
        function = f"@({', '.join(inner[k] for k in given)}) {self._plain(op, inner)}"
        return call("each_page", function, *(args[k] for k in given))

    def _plain(self, op: Operation, args: list[Source]) -> Source:
        name = op.name
        if name in _UNCHANGED:
            return args[0]
        if name == "divide" and all(isinstance(arg, int) for arg in op.args):
            p, q = map(int, args)
            if max(abs(p), q) > 2**53:
                return source(_literal(p / q), 6)
        if name in _TEMPLATES:
            template, level = _TEMPLATES[name]
            return source(template.format(*args), level)
        if name in ("take", "run_of", "item", "entry"):
            return self._entry(op, args)
        if name == "extent":
            return call("size", args[0], _plus_one(args[1]))
        if name == "span":
            return call("span", args[0], str(_dimension(op)))
        if name == "table":
            return call("as_table", *args, str(_dimension(op.args[2])))
        if name.endswith("_over"):
            return self._reduction(op, args)
        if name == "matrix" and not (op.args[0] and op.args[1]):
            return call("zeros", *args)
        if name in ("matrix", "blocks"):
            width, *entries = args[1:] if name == "matrix" else args
            rows = (entries[k : k + int(width)] for k in range(0, len(entries), int(width)))
            return source(f"[{'; '.join(', '.join(row) for row in rows)}]")
        name = portable_name(self._functions[name]) if name in self._functions else name
        if name not in _RENAMED and name not in _helpers():
            raise DerivationError(f"MATLAB has no {name} without a toolbox; use numpy_source")
        return call(_RENAMED.get(name, name), *args)

    def _entry(self, op: Operation, args: list[Source]) -> Source:
        is_fixed = all(isinstance(k, int) and k >= 0 for k in op.args[1:])
        where = map(_plus_one, args[1:])
        if is_fixed and args[0].isidentifier() and not self._varies[op]:
            return call(args[0], *where)
        return call("take", args[0], *where)

    def _reduction(self, op: Operation, args: list[Source]) -> Source:
        kind, dimension = op.name.removesuffix("_over"), _dimension(op.args[1])
        is_full = dimension in self._dimensions(op.args[0]) and not self._dimensions(op.args[2])
        if is_full and kind != "max":
            return call(kind, args[0], str(dimension))
        return call("reduce_over", f"'{kind}'", *args, str(dimension))


def _needed(op: Operation) -> tuple[Value, ...]:
    """The arguments that MATLAB has a use for. It has no batches."""
    count = {"result": 1, "span": 2, "solve": 2, "slogdet": 1, "pseudo_inverse": 1}.get(op.name)
    return op.args[:count]


def _dimension(span: Any) -> int:
    return 2 + span.args[1]


def _plus_one(index: Source) -> str:
    return str(int(index) + 1) if index.isdigit() else f"{index:4} + 1"


def standalone(program: Program, name: str, many: bool) -> str:
    refusal = InputError(f"name must be a MATLAB identifier that is not in use, not {name!r}")
    if not isinstance(name, str) or not _is_free(name):
        raise refusal
    parameters = [
        given if _is_free(given) and given != name else f"arg{k}"
        for k, given in enumerate(python.parameters(program))
    ]
    names = variable_names(program, parameters, lambda label: _is_free(label) and label != name)
    outputs = [f"out{k + 1}" for k in range(len(program.results))] if many else ["out"]
    for result, output in zip(program.results, outputs, strict=True):
        if isinstance(result, Operation) and isinstance(value := result.args[0], Operation):
            names.setdefault(value, output)
    spell = _Printer(program).spell
    lines, results = written(program, program.results, names, spell, _literal, _needed)
    body = [f"{target} = {text};" if target else f"{text};" for target, text in lines]
    body += [f"{out} = {code};" for out, code in zip(outputs, results, strict=True) if out != code]
    returned = f"[{', '.join(outputs)}]" if many else "out"
    pieces = [
        "\n".join(
            [
                f"function {returned} = {name}({', '.join(parameters)})",
                f"% Generated by postselect. Save it as {name}.m. Vectors come out as columns.",
                f"narginchk({len(parameters)}, {len(parameters)});",
                *body,
                "end",
            ]
        )
    ]
    for piece in pieces:
        code = re.sub(r"(?m)^\s*%.*", "", piece)
        # A helper's own variable hides the function of that name, and does no harm.
        is_hidden = re.search(rf"^[^\n]*\b{name}\b|\b{name} = ", code)
        if not is_hidden and re.search(rf"\b{name}\(|@{name}\b", code):
            raise refusal
        called = {word for pair in re.findall(r"(\w+)\(|@(\w+)", code) for word in pair}
        pieces += [
            text for word, text in _helpers().items() if word in called and text not in pieces
        ]
    return "\n\n".join(pieces) + "\n"
