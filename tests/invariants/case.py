"""How a metric joins the shared suite.

Each `cases_<family>.py` holds `CASES`, a list of `Case`, and `NOT_METRICS`, the family's other
public functions. A public function that is in neither fails the suite.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Case:
    name: str
    function: Callable  # the public function, called with keywords only
    arguments: Callable  # () -> small, fresh, valid keyword arguments, the same each time
    # Arguments in which NaN and infinity must be refused. In a tuple, list, dict or frame,
    # the first float array is spoiled.
    finite: tuple = ()
    # Arguments that must be refused when emptied, and when one row short of the others.
    aligned: tuple = ()
    # (option, value) pairs that must be refused by the option's name.
    bad_options: tuple = ()
    # Changes of arguments, such as {"batch_size": 1}, that must not move the result.
    same: tuple = ()
    # () -> (changes that make every attribution equal, the value expected: chance or NaN).
    tied: Callable | None = None
    # () -> changes under which the score is undefined for at least one row.
    undefined: Callable | None = None
    # The score that `tied` and `undefined` look at, where the function returns several:
    # its name, or the method's and its name in a comparison.
    score: str | tuple | None = None
    tolerance: dict = field(default_factory=lambda: {"rtol": 1e-6, "atol": 1e-7})
