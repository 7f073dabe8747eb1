"""The errors that input can cause."""

from collections.abc import Iterable
lazy import difflib
lazy import traceback

from paribus.messages import Message, Text


class ParibusError(ValueError):
    """The call or the data does not allow a correct result.

    Every error that input can cause is an instance of this class.

    Parameters
    ----------
    cause : str
        What is wrong, with the parameter and its value.
    fix : str, optional
        What to do about it.

    Attributes
    ----------
    cause, fix : str
        As given.
    message : str
        Both together, which is also ``str(error)``.

    Examples
    --------
    >>> try:
    ...     pb.regress("wage ~ edcu", pb.example("wages"))
    ... except pb.ParibusError as error:
    ...     print(error.fix)
    Did you mean 'educ'?
    """

    def __init__(self, cause: Text, fix: Text = "") -> None:
        self.cause, self.fix = Message(cause), Message(fix)
        self.message = Message(self.cause, self.fix)
        super().__init__(str(self.message))

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython and Jupyter show: the caller's frames and the message."""
        frames = traceback.walk_tb(self.__traceback__)
        stack = traceback.StackSummary.extract(
            (frame, line_number)
            for frame, line_number in frames
            if frame.f_globals.get("__name__", "").partition(".")[0] not in ("paribus", "IPython", "contextlib")
        )
        message = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(self))
        notes = getattr(self, "__notes__", ())
        return [*(entry.rstrip() for entry in stack.format()), f"{type(self).__name__}: {message}", *notes]


class FormulaError(ParibusError):
    """A formula, condition, hypothesis or argument is invalid.

    Examples
    --------
    >>> pb.regress("wage ~ educ +", pb.example("wages"))
    Traceback (most recent call last):
    paribus.errors.FormulaError: ...
    """


class DataError(ParibusError):
    """The data cannot be read, or does not suit the model.

    Examples
    --------
    >>> pb.regress("wage ~ height", pb.example("wages"))
    Traceback (most recent call last):
    paribus.errors.DataError: There is no column 'height'...
    """


class EstimationError(ParibusError):
    """The data does not determine what was requested, or the operation does not suit the model.

    Examples
    --------
    >>> pb.regress("wage ~ educ", pb.example("wages")).wu_hausman()
    Traceback (most recent call last):
    paribus.errors.EstimationError: ...
    """


class UnavailableAttributeError(EstimationError, AttributeError):
    """A result does not have the requested attribute."""


def suggest_names(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the `choices` closest to a misspelled `name`, or else lists the first few."""
    by_folded_name = {choice.casefold(): choice for choice in choices}
    if matches := difflib.get_close_matches(name.casefold()[:200], by_folded_name, n=3):
        return f"Did you mean {' or '.join(repr(by_folded_name[match]) for match in matches)}?"
    quoted = [repr(choice) for choice in by_folded_name.values()]
    return f"Choose from {', '.join(quoted[:12])}{', ...' if len(quoted) > 12 else '.'}" if quoted else ""
