"""Why a library's function failed. The C header and every binding take these from here."""

from enum import IntEnum


class Status(IntEnum):
    NULL_POINTER = -1
    SHORT_SCRATCH = -2
    SHORT_BUFFER = -3
    INVALID_UTF8 = -4
    UNKNOWN_CHARACTER = -5
    BAD_OPTION = -6
    NOTHING_ALLOWED = -7
    DAMAGED_STATE = -8
    OTHER_MODEL = -9
    SELF_TEST_FAILED = -10
    NOT_STARTED = -20
    BAD_POINTS = -21
    NOT_A_WORD = -22
    TOO_MANY_BLOCKED = -23
    DAMAGED_WORDS = -24
    NEWER_WORDS = -25


MESSAGES = {
    Status.NULL_POINTER: "a pointer that is needed is null",
    Status.SHORT_SCRATCH: "the scratch space is smaller than the header asks for",
    Status.SHORT_BUFFER: "the buffer is too short for the result",
    Status.INVALID_UTF8: "the text is not valid Unicode",
    Status.UNKNOWN_CHARACTER: "the text has a character that this model does not know",
    Status.BAD_OPTION: "an option is outside its range",
    Status.NOTHING_ALLOWED: "the options name no character that this model can write",
    Status.DAMAGED_STATE: "the state is cut short or damaged. Feed its text again",
    Status.OTHER_MODEL: "the state is from another model. Feed its text to this one",
    Status.SELF_TEST_FAILED: "this device does not compute the known answers",
    Status.NOT_STARTED: "the keyboard has not been started",
    Status.BAD_POINTS: "give one finite point for each letter of the last word, or for each key",
    Status.NOT_A_WORD: "a blocked word holds a space. Block one word at a time",
    Status.TOO_MANY_BLOCKED: "no more words can be blocked. Take them out of the word list instead",
    Status.DAMAGED_WORDS: "these bytes are not stored learnt words, or are cut short or damaged",
    Status.NEWER_WORDS: "the learnt words were stored by a newer release. Upgrade charlstm",
}
