"""Random formulas, and independent readings of a printed one by Python itself."""

import ast

import numpy as np
from hypothesis import strategies as st

from gpq.engine.expression._program import Variable

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos")}
FUNCTIONS |= {"min": np.minimum, "max": np.maximum, "abs": np.abs, "tanh": np.tanh}
FUNCTIONS |= {"asin": np.arcsin, "atan": np.arctan}

terminals = st.one_of(st.integers(0, 3).map(Variable), st.floats(-50, 50)).map(lambda n: (n,))
programs = st.recursive(
    terminals,
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["add", "sub", "mul", "div", "min", "max"]), inner, inner).map(
            lambda parts: (parts[0], *parts[1], *parts[2])
        ),
        st.tuples(st.sampled_from(["square", "exp", "log", "sqrt", "sin", "cos"]), inner).map(
            lambda parts: (parts[0], *parts[1])
        ),
    ),
    max_leaves=12,
)


def evaluate_text(text, variables):
    with np.errstate(all="ignore"):
        return eval(text, {"__builtins__": {}, **FUNCTIONS}, dict(variables))


def default_variables(X):
    return {f"x{j}": column for j, column in enumerate(X.T)}


def printed_nodes(text):
    def count(node):
        match node:
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(2))):
                return 1 + count(node.left)
            case ast.BinOp():
                return 1 + count(node.left) + count(node.right)
            case ast.Call():
                return 1 + sum(map(count, node.args))
            case ast.Name() | ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                return 1
            case ast.UnaryOp():
                return 1 + count(node.operand)
        raise AssertionError(ast.dump(node))

    return count(ast.parse(text, mode="eval").body)
