"""How well a prefix explains what was typed.

Each node has a row, as in an edit distance: entry j is the log-likelihood, at best 0, that the
prefix was typed as the first j taps. So a missing or doubled tap costs no step of the model.
"""

from numpy import float32 as f32

from runtime.engines.native.keyboard.context import SPACE
from runtime.engines.native.keyboard.lexicon import Lexicon, Setting, kind_of, mapped
from runtime.engines.native.keyboard.memory import (
    CODE,
    COMPLETING,
    FITTED,
    KEYS,
    PARENT,
    SECOND,
    TAPPED,
    TYPED,
    Memory,
)
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int32, to_int64
from runtime.jit.structs import FloatMatrix
from runtime.keyboard.letters import APOSTROPHE

IMPOSSIBLE = f32(-1e9)
_APOSTROPHE = ord("'")

# The columns of `Memory.taps`: the point, its squared distance from the nearest key, the two
# costs of a wrong letter, and that of a tap too many. A slope of 0 marks a letter with no key.
_X, _Y, _NEAREST, _SLOPE, _CHANGE, _STRAY = range(6)


@helper
def _key_of(memory: Memory, code: int) -> int:
    """Or -1."""
    for key in range(memory.numbers[KEYS]):
        if memory.keys[key] == code:
            return key
    return -1


@helper
def _squared_distance(memory: Memory, key: int, tap: int) -> f32:
    x = memory.centres[key, 0] - memory.taps[tap, _X]
    y = memory.centres[key, 1] - memory.taps[tap, _Y]
    return x * x + y * y


@helper
def _rare_slip(lexicon: Lexicon, memory: Memory, setting: int) -> f32:
    """The log-likelihood of a slip that a finger on glass seldom makes."""
    rarer = lexicon.settings[Setting.RARER_TAPPED.value] if memory.numbers[TAPPED] else f32(0)
    return -lexicon.settings[setting] - rarer


@helper
def place_taps(lexicon: Lexicon, memory: Memory, points: FloatMatrix) -> bool:
    """Prepare the typed letters, and the empty prefix's row. Says whether the points fit them.

    There is a point for each character, or for each but the apostrophes, or there are none.
    """
    settings, count, used = lexicon.settings, memory.numbers[TYPED], 0
    memory.rows[0, 0], memory.numbers[TAPPED] = 0, len(points) > 0
    for row in range(len(memory.fitted)):
        memory.fitted[row] = -1
    for place in range(count):
        code, tap = to_int64(memory.typed[1, place]), memory.taps[place]
        key, is_apostrophe = _key_of(memory, code), kind_of(lexicon, code) == APOSTROPHE
        has_point = len(points) > 0 and (len(points) == count or not is_apostrophe)
        # A digit, an accent or a foreign letter takes effort to type, so it was meant.
        tap[_SLOPE], tap[_STRAY] = f32(0), IMPOSSIBLE
        if key >= 0 or (is_apostrophe and place < count - 1):
            tap[_STRAY] = _rare_slip(lexicon, memory, Setting.STRAY.value)
        if key >= 0:
            tapped = has_point and used < len(points)
            point = points[used] if tapped else memory.centres[key]
            tap[_X], tap[_Y] = point[0], point[1]
            tap[_SLOPE] = settings[Setting.KEY_SLOPE.value + 2 * tapped]
            tap[_CHANGE] = settings[Setting.KEY_CHANGE.value + 2 * tapped]
            tap[_NEAREST] = _squared_distance(memory, key, place)
        used += has_point
        memory.rows[0, place + 1] = memory.rows[0, place] + tap[_STRAY]
    return used == len(points)


@helper
def _fit_letter(lexicon: Lexicon, memory: Memory, code: int, row: int) -> None:
    """Fill a row of `memory.fits`: each tap's log-likelihood, had it been aimed at this letter."""
    if memory.fitted[row] == code:
        return
    settings, fits, memory.fitted[row] = lexicon.settings, memory.fits[row], code
    key, base, far = _key_of(memory, code), code, _rare_slip(lexicon, memory, Setting.FAR_KEY.value)
    if key < 0:
        base = mapped(lexicon.bases, code)
        key = _key_of(memory, base)
    for place in range(memory.numbers[TYPED]):
        tap, typed = memory.taps[place], memory.typed[1, place]
        if typed == code:
            fits[place] = 0
        elif tap[_SLOPE] == 0:
            fits[place] = IMPOSSIBLE
        elif typed == base:
            fits[place] = -settings[Setting.ACCENT.value]
        elif key < 0:
            fits[place] = far
        else:
            further = max(_squared_distance(memory, key, place) - tap[_NEAREST], f32(0))
            fits[place] = max(-tap[_CHANGE] - tap[_SLOPE] * further, far)


@helper
def limit_after(lexicon: Lexicon, taps: int) -> f32:
    """An alignment with so many taps must stay above this. Early limits prune the most."""
    a_tap = lexicon.settings[Setting.LIMIT_A_TAP.value]
    return -lexicon.settings[Setting.LIMIT.value] - a_tap * f32(to_int32(taps))


@helper
def is_completing(memory: Memory, node: int) -> bool:
    """Whether letters after the last tap are free. Those of a second word never are."""
    return memory.numbers[COMPLETING] != 0 and memory.nodes[node, SECOND] == 0


@helper
def align(lexicon: Lexicon, memory: Memory, node: int) -> f32:
    """Fill a node's row from its parent's. Gives a bound on that of every word that begins so."""
    settings, count = lexicon.settings, memory.numbers[TYPED]
    code, parent = to_int64(memory.nodes[node, CODE]), memory.nodes[node, PARENT]
    earlier = to_int64(memory.nodes[parent, CODE])
    own_row, earlier_row = code & FITTED - 1, FITTED + (earlier & FITTED - 1)
    _fit_letter(lexicon, memory, code, own_row)
    _fit_letter(lexicon, memory, earlier, earlier_row)
    row, above, fits = memory.rows[node], memory.rows[parent], memory.fits[own_row]
    two_above, earlier_fits = memory.rows[memory.nodes[parent, PARENT]], memory.fits[earlier_row]
    omitted = -settings[Setting.OMITTED.value + (code == _APOSTROPHE)]
    omitted = _rare_slip(lexicon, memory, Setting.OMITTED_SPACE.value) if code == SPACE else omitted
    doubled, swapped = (
        -settings[Setting.DOUBLED.value],
        _rare_slip(lexicon, memory, Setting.SWAPPED.value),
    )
    omitted_last = f32(0) if is_completing(memory, node) else omitted

    first = above[0] + (omitted if count else omitted_last)
    bound = row[0] = first if first > limit_after(lexicon, 0) else IMPOSSIBLE
    for taken in range(1, count + 1):
        fit, limit = fits[taken - 1], limit_after(lexicon, taken)
        best = max(
            above[taken - 1] + fit, above[taken] + (omitted if taken < count else omitted_last)
        )
        best = max(best, row[taken - 1] + max(doubled + fit, memory.taps[taken - 1, _STRAY]))
        if taken > 1:
            swap_begun = above[taken - 2] + swapped + fit
            bound = max(bound, swap_begun) if swap_begun > limit else bound
            if parent > 0:
                both = fits[taken - 2] + earlier_fits[taken - 1]
                best = max(best, two_above[taken - 2] + swapped + both)
        row[taken] = IMPOSSIBLE if best <= limit or (code == SPACE and taken == count) else best
        bound = max(bound, row[taken])
    return bound
