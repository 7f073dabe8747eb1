import pytest

import paribus as pb
from paribus.formula.stepwise import expand_stepwise


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y~x|f", ["y~x|f"]),
        ("y ~ sw0(a, b + c)", ["y ~ 1", "y ~ a", "y ~ b + c"]),
        ("y ~ csw(a, log(b)) - 1", ["y ~ a - 1", "y ~ a + log(b) - 1"]),
        ("y ~ mvsw(a, `b c`) + x", ["y ~ x", "y ~ a + x", "y ~ `b c` + x", "y ~ a + `b c` + x"]),
        ("y ~ x * sw(a, b + c)", ["y ~ x * a", "y ~ x * (b + c)"]),
        ("y ~ sw(a, b) + sw0(c)", ["y ~ a", "y ~ a + c", "y ~ b", "y ~ b + c"]),
        ("y ~ sw(a, b) | sw0(f^g)", ["y ~ a", "y ~ b", "y ~ a | f^g", "y ~ b | f^g"]),
        ("y ~ 1 | sw0(f) | d ~ z", ["y ~ 1 | d ~ z", "y ~ 1 | f | d ~ z"]),
        ("y ~ 1 | d ~ csw(z, w)", ["y ~ 1 | d ~ z", "y ~ 1 | d ~ z + w"]),
        ("sw(y, log(v)) ~ i(t, ref=c(1, 2))", ["y ~ i(t, ref=c(1, 2))", "log(v) ~ i(t, ref=c(1, 2))"]),
        ("y ~ x | f[csw(a, b)]", ["y ~ x | f[a]", "y ~ x | f[a, b]"]),
        ("y ~ x | sw(f, g)[a]", ["y ~ x | f[a]", "y ~ x | g[a]"]),
        ("y ~ poly(x, sw(1, 2))", ["y ~ poly(x, 1)", "y ~ poly(x, 2)"]),
        ("c(y, log(v)) ~ .", ["y ~ . - v", "log(v) ~ . - y"]),
    ],
)
def test_expansion(formula, expected):
    assert [text for group in expand_stepwise(formula) for text in group] == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sw()", "list of terms"),
        ("y ~ sw(a, csw(b, c))", "nested"),
        ("y ~ log(csw(a, b))", "several terms at once"),
        ("y ~ i(t, csw(a, b))", "several terms at once"),
        ("y ~ x:sw0(a)", "can be empty"),
        ("csw(y, v) ~ x", "list of outcomes"),
        (f"y ~ mvsw({', '.join(f'x{j}' for j in range(200))})", "over the limit"),
    ],
)
def test_invalid_formula(formula, message):
    with pytest.raises(pb.FormulaError, match=message):
        expand_stepwise(formula)


@pytest.mark.parametrize("formula", ["wage ~ csw(educ, exper)", "c(wage, educ) ~ exper", "wage ~ educ | sw(region)"])
def test_regress_names_the_function_for_many_models(formula):
    with pytest.raises(pb.FormulaError, match="regress_many"):
        pb.regress(formula, pb.example("wages"))
