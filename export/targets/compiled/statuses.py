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
}
