"""All that one keyboard writes to. The caller owns it.

Shapes: L the longest word, N nodes, S the sum of the layer widths, V characters.
"""

from runtime.engines.native.keyboard.lexicon import Lexicon
from runtime.engines.native.keyboard.tables import table_words
from runtime.engines.native.layout import Model, Scratch
from runtime.engines.native.text import Vocabulary
from runtime.jit.structs import (
    Bytes,
    Directory,
    FloatMatrix,
    FloatVector,
    IntMatrix,
    IntVector,
    Struct,
)
from runtime.keyboard.layouts import MOST_KEYS
from runtime.keyboard.letters import LONGEST_WORD

MOST_LEARNT, LEARNT_BYTES = 8192, 96 * 1024  # words and pairs of words
MOST_BLOCKED, BLOCKED_BYTES = 8192, 96 * 1024
MOST_SUGGESTIONS = 32
MOST_STEPS = 96  # of the model, in one search
CONTEXT = 120  # characters before a word that the model reads, at most
LONGEST_KEY = 2 * (4 * LONGEST_WORD + 1)
FITTED = 64  # letters whose fit to the taps is kept, by their lowest bits
_MOST_WAITING = 512

# Where a word's probability comes from, beside the model: the list's words, its phrases of either
# length, and the words and pairs that were learnt. Each takes its share from all before it.
LISTED, AFTER_ONE, AFTER_TWO, LEARNT, PAIRS = range(5)
SOURCES = 5

# `Memory.numbers`
STARTED, KEYS, READ = range(3)
# These describe the word being typed. NAME_LIKE: it has a capital, but begins no sentence.
TYPED, TAPPED, NAME_LIKE, COMPLETING, VISITS = range(3, 8)

# The columns of `Memory.nodes`. SECOND is the length before a second word, if there is one.
PARENT, CODE, LENGTH, SECOND, CAPITALS, SPANS = range(6)


class Memory(Struct):
    """What lasts comes first. From `numbers[READ]` and `context` on, it may all be erased."""

    numbers: IntVector
    learnt: IntVector  # tables
    blocked: IntVector
    keys: IntVector
    centres: FloatMatrix
    context: IntMatrix  # the tokens that the model has read, and those that it should have
    h: FloatMatrix  # [steps, S], of each node; the first is the context's
    c: FloatMatrix
    log_probs: FloatMatrix  # [2, V], after the context and after the latest node
    key: Bytes  # room to put one together
    typed: IntMatrix  # [2, L]: as it is, and in small letters
    taps: FloatMatrix  # [L, 6]; see `alignment`
    shares: FloatVector  # what a table's weight is worth, then the model's share
    nodes: IntMatrix  # [N, columns]
    chances: FloatMatrix  # [N, 2]: the model's probability of this word so far; a first word's log
    rows: FloatMatrix  # [N, L + 1]; see `alignment`
    fits: FloatMatrix  # [2 * FITTED, L]: caches for a node's letter and for its parent's
    fitted: IntVector  # the letter of each
    priorities: IntVector  # of the prefixes that wait for a step of the model
    waiting: FloatMatrix  # see `search`
    found: IntMatrix  # [2, suggestions + 1]: keys of scores, and nodes
    spelling: IntVector


memory_at = Memory.opener()

Parts = tuple[Model, Scratch, Vocabulary, Lexicon, Memory]


def plan_memory(state_size: int, vocabulary_size: int) -> tuple[Directory, int]:
    nodes = MOST_STEPS + LONGEST_WORD + 2  # the further ones are for looking ahead
    return Memory.plan(
        {
            "numbers": (VISITS + 1,),
            "learnt": (table_words(MOST_LEARNT, LEARNT_BYTES),),
            "blocked": (table_words(MOST_BLOCKED, BLOCKED_BYTES),),
            "keys": (MOST_KEYS,),
            "centres": (MOST_KEYS, 2),
            "context": (2, CONTEXT + 1),
            "h": (MOST_STEPS, state_size),
            "c": (MOST_STEPS, state_size),
            "log_probs": (2, vocabulary_size),
            "key": (LONGEST_KEY,),
            "typed": (2, LONGEST_WORD),
            "taps": (LONGEST_WORD, 6),
            "shares": (SOURCES + 1,),
            "nodes": (nodes, SPANS + 3 * SOURCES),
            "chances": (nodes, 2),
            "rows": (nodes, LONGEST_WORD + 1),
            "fits": (2 * FITTED, LONGEST_WORD),
            "fitted": (2 * FITTED,),
            "priorities": (_MOST_WAITING,),
            "waiting": (_MOST_WAITING, 7),
            "found": (2, MOST_SUGGESTIONS + 1),
            "spelling": (LONGEST_WORD,),
        }
    )
