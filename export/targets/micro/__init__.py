"""Firmware for TFLite Micro and Ethos-U."""
