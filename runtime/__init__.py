"""Run an exported character LSTM. Needs NumPy alone; each engine is loaded when a file needs it."""

from runtime.decode.scoring import Score
from runtime.errors import CharLSTMError
from runtime.generator import Generator
from runtime.keyboard import Keyboard
from runtime.state import State

__all__ = ["CharLSTMError", "Generator", "Keyboard", "Score", "State"]
