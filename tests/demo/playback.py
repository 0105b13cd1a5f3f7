"""Reads a cast as a player would."""

import json
import re

import pyte

_STYLE = re.compile(r"\x1b\[[\d;]*m")


class Cast:
    def __init__(self, path):
        self.header, *self.events = map(json.loads, path.read_bytes().splitlines())
        self.output = "".join(data for _, code, data in self.events if code == "o")
        self.drawn = _STYLE.sub("", self.output)

    def screens(self):
        """The rows on show after each event, for as long as the console has the terminal."""
        screen = pyte.Screen(self.header["width"], self.header["height"])
        stream = pyte.Stream(screen)
        for _, code, data in self.events:
            if code == "r":
                screen.resize(*map(int, reversed(data.split("x"))))
            else:
                stream.feed(data)
                yield screen.display

    def assert_shows(self, *texts):
        """Each was drawn, and after the one before it."""
        at = 0
        for text in texts:
            assert text in self.drawn[at:], f"{text!r} was not drawn in its turn"
            at = self.drawn.index(text, at)

    def assert_is_asciicast_v2(self):
        assert self.header["version"] == 2
        times = [time for time, _, _ in self.events]
        assert times == sorted(times)
        assert times[0] >= 0
        assert {code for _, code, _ in self.events} <= {"o", "r"}
