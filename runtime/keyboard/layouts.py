"""Where the keys are. The unit is a key's width, and rows lie one unit apart."""

from collections.abc import Mapping

from runtime.errors import InputError

Point = tuple[float, float]
Layout = Mapping[str, Point]

DEFAULT_LAYOUT = "qwerty"
MOST_KEYS = 256


def _rows(*rows: tuple[float, str]) -> Layout:
    """Each row is its first key's x, and its letters."""
    return {key: (x + i, y) for y, (x, keys) in enumerate(rows) for i, key in enumerate(keys)}


LAYOUTS = {
    "qwerty": _rows((0, "qwertyuiop"), (0.5, "asdfghjkl"), (1.5, "zxcvbnm")),
    "qwertz": _rows((0, "qwertzuiop"), (0.5, "asdfghjkl"), (1.5, "yxcvbnm")),
    "azerty": _rows((0, "azertyuiop"), (0, "qsdfghjklm"), (1.5, "wxcvbn")),
    "jcuken": _rows((0, "йцукенгшщзх"), (0, "фывапролджэ"), (1, "ячсмитьбю")),
}


def checked_layout(layout: object) -> Layout:
    if isinstance(layout, str) and layout in LAYOUTS:
        return LAYOUTS[layout]
    if not isinstance(layout, Mapping):
        raise InputError(
            f"the layout is {layout!r}. Choose {', '.join(LAYOUTS)}, or give a dict from each "
            "character to its key's centre"
        )
    if not 0 < len(layout) <= MOST_KEYS:
        raise InputError(f"the layout has {len(layout):,} keys, but must have 1 to {MOST_KEYS}")
    for key in layout:
        if not isinstance(key, str) or len(key) != 1:
            raise InputError(f"the layout has the key {key!r}, which is not one character")
    return layout
